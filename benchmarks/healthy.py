"""What trimtab costs a job that needs nothing, and that keeps both CPUs busy."""

import json
import statistics
import subprocess

from harness import MPIRUN, TRIMTAB, gromacs, interleaved, lammps, result, scratch, seconds, spread

PAIRS = 10


def output(*arguments: str) -> str:
    return subprocess.run([TRIMTAB, *arguments], capture_output=True, text=True, check=True).stdout


def compare(name: str, command: list[str]) -> None:
    alone, watched = interleaved(command, [TRIMTAB, "run", "--", *command], PAIRS)
    ratios = [under / without for under, without in zip(watched, alone, strict=True)]
    error = 2.26 * statistics.stdev(ratios) / PAIRS**0.5  # Student's t for 9 degrees of freedom
    detail = f"95% interval ±{error:.3f}; alone {spread(alone)} s; watched {spread(watched)} s"
    result(f"{name}, watched / alone", statistics.mean(ratios), 1.02, detail)


with scratch():
    times = [seconds([TRIMTAB, "run", "--", "true"]) for _ in range(20)]
    result("trimtab run -- true, s", statistics.median(times), 0.6, spread(times))
    compare("LAMMPS", [*MPIRUN, "--bind-to", "core", *lammps(50000)])
    compare("GROMACS", gromacs(30000))
    reports = [
        json.loads(output("report", run["id"], "--json")) for run in json.loads(output("runs", "--json"))
    ]
    result("actions on healthy jobs", sum(len(report["actions"]) for report in reports), 0)
