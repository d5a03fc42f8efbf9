"""Runs a scikit-learn job with both its threads pinned to one CPU: alone, and then under trimtab."""

import os
import subprocess
import sys
import time
from pathlib import Path

JOB = [sys.executable, str(Path(__file__).with_name("boosting.py"))]
TRIMTAB = [sys.executable, "-m", "trimtab.clients"]


def timed(title: str, command: list[str], environment: dict[str, str]) -> tuple[float, str]:
    print(f"\n{title}", flush=True)
    begun = time.perf_counter()
    answer = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout
    seconds = time.perf_counter() - begun
    print(f"  {seconds:.1f} s, {answer.strip()}", flush=True)
    return seconds, answer


def main() -> None:
    cpus = sorted(os.sched_getaffinity(0))
    if len(cpus) < 2:
        sys.exit("The demo needs two CPUs, and may use only one here.")
    mistake = {"OMP_NUM_THREADS": "2", "OMP_PROC_BIND": "true", "OMP_PLACES": f"{{{cpus[0]}}}"}
    print("A boosting job, with a common mistake:", *(f"{name}={value}" for name, value in mistake.items()))
    alone, expected = timed("Alone:", JOB, os.environ | mistake)
    repaired, answer = timed("Under trimtab:", [*TRIMTAB, "run", "--", *JOB], os.environ | mistake)
    if answer != expected:
        sys.exit("The answers differ.")
    print(f"\nThe same answer, {alone / repaired:.1f}× as fast. See the stored run with:")
    print(f"  {os.path.relpath(Path(sys.executable).with_name('trimtab'))} report last")


main()
