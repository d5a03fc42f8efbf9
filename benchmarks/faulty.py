"""Crowded and badly pinned jobs of about 5 s under trimtab, against the best fixed setting of any kind.

Arguments choose rows by part of their name. It needs root, for a CPU quota, and installs what the jobs need.
The rows for LAMMPS need a build with OpenMP, such as conda-forge's: give its path in LAMMPS_OPENMP.
"""

import math
import os
import shlex
import statistics
import subprocess
import sys
from typing import NamedTuple

from diagnosis_jobs import MPI, prepare
from harness import EXAMPLES, TRIMTAB, gromacs, limited, result, scratch, stencil, together

SECONDS = 5.0
ROUNDS = int(os.environ.get("ROUNDS", "3"))
# A setting is cut off at this many times the best so far, and then not run again.
CUT_OFF = 1.5
LEFT_ALONE_CUT_OFF = 3.0
PASSIVE, BRIEF = "OMP_WAIT_POLICY=passive", "GOMP_SPINCOUNT=1000"
ONE = "OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 MKL_NUM_THREADS=1"
SLEEPY_BLAS = "OPENBLAS_THREAD_TIMEOUT=4"
ON_ONE_CPU, SPREAD = "OMP_PLACES={$CPU} OMP_PROC_BIND=true", "OMP_PROC_BIND=spread"
LMP = f"$LAMMPS_OPENMP -sf omp -in {EXAMPLES}/in.lj -log none -var steps SIZE"
GMX = "gmx -nobackup mdrun -s water.tpr -deffnm run$$ -ntmpi 1 -notunepme -nsteps SIZE"


class Fault(NamedTuple):
    """Its commands are lines for bash, in which SIZE stands for the amount of work."""

    name: str
    command: str
    size: int
    """A first guess."""
    fixed: dict[str, str]
    """The likeliest best comes first."""
    copies: int = 1
    neighbour_seconds: float = 0
    limit: str = ""


def under(command: str, *settings: str) -> dict[str, str]:
    return {"one thread" if setting == ONE else setting: f"{setting} {command}" for setting in settings}


def crowded(name: str, command: str, size: int, *settings: str, **rest: object) -> Fault:
    return Fault(name, command, size, under(command, ONE, *settings))._replace(**rest)


def stacked(name: str, command: str, size: int) -> Fault:
    return Fault(name, f"{ON_ONE_CPU} {command}", size, under(command, SPREAD))


TREES = f"{sys.executable} {EXAMPLES}/boosting.py SIZE"
RANKS = f"-np 2 lmp -in {EXAMPLES}/in.lj -log none -var steps SIZE"
ONE_RANK = f"OMP_NUM_THREADS=2 {MPI} -np 1"
FAULTS = [
    Fault(
        "LAMMPS, two ranks on one CPU", f"taskset -c $CPU {MPI} --bind-to none {RANKS}", 8000,
        {"--bind-to core": f"{MPI} --bind-to core {RANKS}"},
    ),
    stacked("GROMACS, two threads on one CPU", f"{GMX} -ntomp 2", 4000),
    stacked("LAMMPS, two threads on one CPU", f"OMP_NUM_THREADS=2 {LMP}", 8000),
    Fault(
        "Two threads under mpirun -np 1", f"{ONE_RANK} ./mpi_loop SIZE", 20000,
        {"--bind-to none": f"{ONE_RANK} --bind-to none ./mpi_loop SIZE"},
    ),
    crowded("Two GROMACS jobs", GMX, 3000, PASSIVE, BRIEF, copies=2),
    Fault(
        "Two LAMMPS jobs", f"OMP_NUM_THREADS=2 {LMP}", 5000,
        under(LMP, ONE, f"OMP_NUM_THREADS=2 {PASSIVE}", f"OMP_NUM_THREADS=2 {BRIEF}"), 2,
    ),
    crowded("Two OpenMP loops", "./loop SIZE", 10000, PASSIVE, BRIEF, copies=2),
    Fault(
        "HistGradientBoosting, 8 threads", f"OMP_NUM_THREADS=8 {TREES}", 300,
        under(TREES, "OMP_NUM_THREADS=2", ONE),
    ),
    crowded("Two NumPy workers on OpenBLAS", "$PY $J/pool_blas.py 2 SIZE", 300, SLEEPY_BLAS),
    crowded("Two NumPy workers on MKL", "$MKL $J/pool_blas.py 2 SIZE", 300, PASSIVE),
    crowded("R's mclapply", "Rscript $J/mclapply.R SIZE", 300, SLEEPY_BLAS, PASSIVE),
    crowded("Two PyTorch workers", "$PY $J/torch_train.py 2 SIZE", 300, PASSIVE),
    crowded("PyTorch beside its DataLoader", "$PY $J/torch_loader.py 2 SIZE", 200, PASSIVE),
    crowded("PyTorch under a quota", "$PY $J/torch_train.py 1 SIZE", 300, PASSIVE, limit="cpu 100"),
    crowded("LightGBM under a quota", "$PY $J/boost_one.py lgbm SIZE", 400, PASSIVE, limit="cpu 100"),
    Fault(
        "LightGBM in a grid search", "$PY $J/boost_grid.py lgbm 2 default SIZE", 400,
        {"n_jobs=1": "$PY $J/boost_grid.py lgbm 2 1 SIZE"},
    ),
    crowded("A stencil and a neighbour", "./stencil 400 SIZE", 30000, PASSIVE, BRIEF, neighbour_seconds=1.5),
]  # fmt: skip


def seconds(fault: Fault, line: str, size: int, cut_off: float, prefix: str = "") -> float:
    with limited(fault.limit) as entry:
        command = ["bash", "-c", f"{entry} exec {prefix} env {line.replace('SIZE', str(size))}"]
        return together(command, fault.copies, cut_off, fault.neighbour_seconds)


def sized(fault: Fault) -> int:
    """So that the first fixed setting takes about SECONDS."""
    line = next(iter(fault.fixed.values()))
    start_up, trial = (seconds(fault, line, size, 120) for size in (fault.size // 50, fault.size))
    return round(fault.size * max(SECONDS - start_up, 1) / max(trial - start_up, 0.2))


def measure(fault: Fault) -> None:
    size, run = sized(fault), f"{shlex.quote(TRIMTAB)} run"
    steered = {"trimtab": f"{run} --"}
    if "one thread" in fault.fixed:
        steered["--allow threads"] = f"{run} --allow threads --"
    times: dict[str, list[float]] = {name: [] for name in (*fault.fixed, *steered)}
    best = math.inf
    for _ in range(ROUNDS):
        for name, line in fault.fixed.items():
            if math.inf not in times[name]:
                times[name].append(seconds(fault, line, size, min(CUT_OFF * best, 120)))
                best = min(best, statistics.median(times[name]))
        for name, prefix in steered.items():
            times[name].append(seconds(fault, fault.command, size, 8 * best, prefix))
    times["left alone"] = [seconds(fault, fault.command, size, LEFT_ALONE_CUT_OFF * best)]
    medians = {name: statistics.median(values) for name, values in times.items()}
    best = min(medians[name] for name in fault.fixed)
    print(f"{fault.name}:", "; ".join(f"{name} {value:.2f} s" for name, value in medians.items()))
    for name in steered:
        result(f"  {name} / the best fixed setting", medians[name] / best, 1.1 if name == "trimtab" else 1.2)


def main() -> None:
    faults = [fault for fault in FAULTS if any(part in fault.name for part in sys.argv[1:] or [""])]
    if "LAMMPS_OPENMP" not in os.environ:
        print("LAMMPS with OpenMP is left out: set LAMMPS_OPENMP to its path.")
        faults = [fault for fault in faults if LMP not in fault.command]
    with scratch():
        prepare([fault.command for fault in faults])
        gromacs(0)
        stencil(0)
        for fault in faults:
            try:
                measure(fault)
            except subprocess.CalledProcessError as error:
                sys.exit(f"{fault.name} failed: {error}")


if __name__ == "__main__":
    main()
