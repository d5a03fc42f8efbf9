"""Badly pinned real jobs under trimtab against the same jobs placed well, and the time to repair."""

import os
import random
import statistics
import time

import psutil
from harness import CPUS, MPIRUN, TRIMTAB, gromacs, interleaved, lammps, result, scratch, spread, started

PAIRS = 5
FAULTS = 10
CUT_OFF_SECONDS = 30


def compare(name: str, well: list[str], badly: list[str]) -> None:
    good, repaired = interleaved(well, [TRIMTAB, "run", "--", *badly], PAIRS)
    with started(badly) as job:
        begun = time.perf_counter()
        try:
            job.wait(CUT_OFF_SECONDS)
            alone = f"{time.perf_counter() - begun:.1f} s"
        except psutil.TimeoutExpired:
            alone = f"over {CUT_OFF_SECONDS} s"
    detail = f"well placed {spread(good)} s; repaired {spread(repaired)} s; left alone {alone}"
    result(
        f"{name}, repaired / well placed", statistics.median(repaired) / statistics.median(good), 1.2, detail
    )


def fault_to_repair() -> None:
    """Stacks the ranks of a running job from outside, and polls until one has been moved."""
    delays = []
    with started([TRIMTAB, "run", "--", *MPIRUN, "--bind-to", "core", *lammps(10**8)]) as run:
        time.sleep(2)
        ranks = [child.pid for child in run.children(recursive=True) if child.name() == "lmp"]
        for _ in range(FAULTS):
            time.sleep(3.2 + random.random() / 5)  # past the cool-down, and at any point in the watch's cycle
            for rank in ranks:
                os.sched_setaffinity(rank, CPUS[:1])
            begun = time.perf_counter()
            while all(os.sched_getaffinity(rank) == {CPUS[0]} for rank in ranks):
                time.sleep(0.005)
            delays.append(time.perf_counter() - begun)
    result("fault to repair, worst, s", max(delays), 0.5, spread(delays))


with scratch():
    compare(
        "LAMMPS, 2 MPI ranks on one CPU",
        [*MPIRUN, "--bind-to", "core", *lammps(20000)],
        ["taskset", "-c", str(CPUS[0]), *MPIRUN, "--bind-to", "none", *lammps(20000)],
    )
    compare(
        "GROMACS, 2 OpenMP threads on one CPU",
        ["env", f"OMP_PLACES={{{CPUS[0]}}},{{{CPUS[1]}}}", "OMP_PROC_BIND=true", *gromacs(12000)],
        ["env", f"OMP_PLACES={{{CPUS[0]}}}", "OMP_PROC_BIND=true", *gromacs(12000)],
    )
    fault_to_repair()
