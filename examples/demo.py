"""Three slow jobs: trimtab repairs one as it runs, explains one, and finds a faster start for one."""

import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

TRIMTAB = str(Path(sys.executable).with_name("trimtab"))
PATIENCE_SECONDS = 8


def example(name: str, *arguments: str) -> list[str]:
    return [sys.executable, str(Path(__file__).with_name(name)), *arguments]


def timed(title: str, command: list[str], limit: float | None = None, **variables: str) -> str:
    """Gives its answer."""
    print(f"\n{title}", flush=True)
    begun = time.perf_counter()
    try:
        answer = subprocess.check_output(
            command, stdin=subprocess.DEVNULL, env=os.environ | variables, text=True, timeout=limit
        )
    except subprocess.TimeoutExpired:
        print(f"  Not done after {limit} s, so it was stopped.", flush=True)
        return ""
    print(f"  {time.perf_counter() - begun:.1f} s, {answer.strip()}", flush=True)
    return answer


def check_same(first: str, second: str) -> None:
    if first != second:
        sys.exit("The answers differ.")
    print("\nThe same answer.", flush=True)


def repair(cpu: int) -> None:
    job = example("boosting.py", "200")
    mistake = {"OMP_NUM_THREADS": "2", "OMP_PROC_BIND": "true", "OMP_PLACES": f"{{{cpu}}}"}
    print("== A repair. A scikit-learn job has a common mistake:", *map("=".join, mistake.items()))
    timed("Alone:", job, PATIENCE_SECONDS, **mistake)
    answer = timed("trimtab run:", [TRIMTAB, "run", "--", *job], None, **mistake)
    # With the usual long spin, it would take a minute on a busy machine.
    sound = {"OMP_NUM_THREADS": "2", "GOMP_SPINCOUNT": "10000"}
    check_same(answer, timed("Alone, without the mistake:", job, None, **sound))


def diagnose() -> None:
    print("\n== A diagnosis. A Python job has four threads, and is no faster for them.")
    timed("trimtab run:", [TRIMTAB, "run", "--", *example("gil.py", "threads")])


def tune() -> None:
    job = example("temporaries.py")
    print("\n== A tuned start. A NumPy job has its CPU to itself, and looks healthy.")
    answer = timed("Alone:", job)
    print("\ntrimtab tune:", flush=True)
    subprocess.run([TRIMTAB, "tune", "--runs", "15", "--", *job], stdin=subprocess.DEVNULL, check=True)
    check_same(answer, timed("trimtab run --tuned:", [TRIMTAB, "run", "--tuned", "--", *job]))


def main() -> None:
    cpus = sorted(os.sched_getaffinity(0))
    if len(cpus) < 2:
        sys.exit("The demo needs two CPUs, and may use only one here.")
    repair(cpus[0])
    diagnose()
    tune()
    print(f"\nEach run is stored. List them with: {shlex.quote(os.path.relpath(TRIMTAB))} runs")


main()
