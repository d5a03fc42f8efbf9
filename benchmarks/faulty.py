"""Oversubscribed jobs under trimtab's defaults, beside left-alone and the fixed settings of an expert.

The rows for LAMMPS need a build with OpenMP, such as conda-forge's: give its path in LAMMPS_OPENMP.
Arguments choose rows by part of their name. With `long` first, runs are four times as long, and only
the allowed settings run beside trimtab.
"""

import math
import os
import statistics
import sys
from typing import NamedTuple

from harness import CPUS, EXAMPLES, TRIMTAB, example, gromacs, result, scratch, stencil, together

ROUNDS = 3
LONG = sys.argv[1:2] == ["long"]
LENGTH = 4 if LONG else 1
PASSIVE, BRIEF, ONE = "OMP_WAIT_POLICY=passive", "GOMP_SPINCOUNT=1000", "OMP_NUM_THREADS=1"


class Fault(NamedTuple):
    name: str
    command: list[str]
    allowed: dict[str, list[str]]
    """Fixed settings of the kinds that trimtab may change in this job by default."""
    others: dict[str, list[str]]
    copies: int = 1
    neighbour_seconds: float = 0


def under(command: list[str], *settings: str) -> dict[str, list[str]]:
    return {setting: ["env", *setting.split(), *command] for setting in settings}


def measure(fault: Fault) -> None:
    commands = {"trimtab": [TRIMTAB, "run", "--", *fault.command], **fault.allowed}
    commands |= {} if LONG else fault.others
    times: dict[str, list[float]] = {name: [] for name in commands}
    for _ in range(ROUNDS):
        for name, command in commands.items():
            # A setting that is far behind after one round is not run again.
            if name == "trimtab" or not times[name] or times[name][0] < 1.5 * times["trimtab"][0]:
                cut_off = 3.2 * times["trimtab"][0] if times["trimtab"] else 120
                times[name].append(together(command, fault.copies, cut_off, fault.neighbour_seconds))
    medians = {name: statistics.median(values) for name, values in times.items()}
    print(fault.name, *(f"  {name}: {seconds:.2f} s" for name, seconds in medians.items()), sep="\n")
    best = min(medians[name] for name in fault.allowed)
    result("  trimtab / best allowed", medians["trimtab"] / best, 1.1 if LONG else 1.3)
    if LONG:
        return
    alone = together(fault.command, fault.copies, cut_off := 4 * medians["trimtab"], fault.neighbour_seconds)
    print(f"  left alone: {alone:.2f} s")
    if alone > 3 * min(medians.values()):  # it collapses
        detail = "(cut off, so at least this)" * math.isinf(alone)
        result("  left alone / trimtab", min(alone, cut_off) / medians["trimtab"], 3, detail, at_least=True)


def faults() -> list[Fault]:
    water, heat, pool = gromacs(9000 * LENGTH), stencil(60000 * LENGTH), example("pool.py", 400 * LENGTH)
    trees = example("boosting.py", 650 * LENGTH)
    eight = ["env", "OMP_NUM_THREADS=8", *trees]
    found = [
        Fault("Two GROMACS jobs", water, under(water, PASSIVE, BRIEF), {"one thread": gromacs(9000, 1)}, 2),
        Fault(
            "HistGradientBoosting, 8 threads",
            eight,
            under(trees, "OMP_NUM_THREADS=2", ONE),
            under(eight, PASSIVE),
        ),
        Fault("Two NumPy workers", pool, under(pool, "OPENBLAS_NUM_THREADS=1"), under(pool, PASSIVE)),
        Fault(
            "A stencil, a neighbour every 1.5 s", heat, under(heat, PASSIVE, BRIEF), under(heat, ONE), 1, 1.5
        ),
    ]
    if lmp := os.environ.get("LAMMPS_OPENMP"):
        liquid = [lmp, "-sf", "omp", "-in", str(EXAMPLES / "in.lj"), "-log", "none", "-var", "steps"]
        pair, long = (["env", "OMP_NUM_THREADS=2", *liquid, str(n * LENGTH)] for n in (14000, 24000))
        stacked = ["env", f"OMP_PLACES={{{CPUS[0]}}}", "OMP_PROC_BIND=true", *long]
        found += [
            Fault("Two LAMMPS jobs", pair, under(pair, PASSIVE, BRIEF), under(pair[2:], ONE), 2),
            Fault(
                "LAMMPS, both threads on one CPU",
                stacked,
                under(long, "OMP_PROC_BIND=spread"),
                under(stacked, PASSIVE),
            ),
        ]
    else:
        print("LAMMPS with OpenMP is left out: set LAMMPS_OPENMP to its path.")
    return found


with scratch():
    for fault in faults():
        if " ".join(sys.argv[1 + LONG :]) in fault.name:
            measure(fault)
