"""Runs a scikit-learn job with both its threads pinned to one CPU: alone, and then under trimtab."""

import os
import subprocess
import sys
import time
from pathlib import Path

JOB = [sys.executable, str(Path(__file__).with_name("boosting.py")), "200"]
TRIMTAB = [sys.executable, "-m", "trimtab.clients"]
PATIENCE_SECONDS = 12


def timed(title: str, command: list[str], variables: dict[str, str], limit: float | None = None) -> str:
    """Gives its answer."""
    print(f"\n{title}", flush=True)
    begun = time.perf_counter()
    try:
        answer = subprocess.check_output(command, env=os.environ | variables, text=True, timeout=limit)
    except subprocess.TimeoutExpired:
        print(f"  Not done after {limit} s, so it was stopped.", flush=True)
        return ""
    print(f"  {time.perf_counter() - begun:.1f} s, {answer.strip()}", flush=True)
    return answer


def main() -> None:
    cpus = sorted(os.sched_getaffinity(0))
    if len(cpus) < 2:
        sys.exit("The demo needs two CPUs, and may use only one here.")
    mistake = {"OMP_NUM_THREADS": "2", "OMP_PROC_BIND": "true", "OMP_PLACES": f"{{{cpus[0]}}}"}
    print("A boosting job, with a common mistake:", *(f"{name}={value}" for name, value in mistake.items()))
    timed("Alone:", JOB, mistake, PATIENCE_SECONDS)
    answer = timed("Under trimtab:", [*TRIMTAB, "run", "--", *JOB], mistake)
    if timed("Alone, without the mistake:", JOB, {"OMP_NUM_THREADS": "2"}) != answer:
        sys.exit("The answers differ.")
    print("\nThe same answer. See the stored run with:")
    print(f"  {os.path.relpath(Path(sys.executable).with_name('trimtab'))} report last")


main()
