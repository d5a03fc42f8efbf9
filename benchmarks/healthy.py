"""What trimtab costs a job that needs nothing: its CPU time beside the first release's, and the job's time.

The first release is built from this clone's history.
"""

import contextlib
import ctypes
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import psutil
from harness import (
    EXAMPLES,
    MPIRUN,
    TRIMTAB,
    gromacs,
    interleaved,
    lammps,
    result,
    scratch,
    seconds,
    spread,
    started,
)

RELEASE = "4136493"
PAIRS = 10
CALM_SECONDS = 30
SHORT_SECONDS = 6
_PR_SET_CHILD_SUBREAPER = 36
# Two threads compute with a barrier between steps. Any others wake twice a second.
CALM = """
#include <omp.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>
static void *nap(void *unused) { for (;;) usleep(500000); }
int main(int count, char **words) {
    pthread_t thread;
    for (int i = 2; i < atoi(words[1]); i++) pthread_create(&thread, 0, nap, 0);
    for (double until = omp_get_wtime() + atof(words[2]); omp_get_wtime() < until;) {
#pragma omp parallel num_threads(2)
        for (volatile int i = 0; i < 200000; i++) {}
    }
}
"""


def output(*arguments: str) -> str:
    return subprocess.run([TRIMTAB, *arguments], capture_output=True, text=True, check=True).stdout


def install_release() -> str:
    """It shares this environment's libraries."""
    Path("source").mkdir()
    archive = subprocess.check_output(["git", "-C", EXAMPLES.parent, "archive", RELEASE])
    subprocess.run(["tar", "-xC", "source"], input=archive, check=True)
    subprocess.run([sys.executable, "-m", "venv", "release"], check=True)
    libraries = Path(psutil.__file__).parent.parent
    subprocess.run(
        ["release/bin/pip", "install", "-q", "--no-deps", "./source"], check=True, capture_output=True
    )
    (next(Path("release/lib").glob("python*")) / "site-packages/shared.pth").write_text(str(libraries))
    return str(Path("release/bin/trimtab").absolute())


def own_cpu_seconds(trimtab: str, threads: int) -> float:
    """Of all trimtab's processes, from its start until the job has run for CALM_SECONDS."""
    command = ["env", f"TRIMTAB_HOME={Path.cwd()}/home{time.time_ns()}", trimtab, "run", "--"]
    with started([*command, "./calm", str(threads), str(CALM_SECONDS + 1)]) as run:
        time.sleep(CALM_SECONDS)
        own = [child for child in psutil.Process().children(recursive=True) if child.name() != "calm"]
        files = (file for process in own for file in Path(f"/proc/{process.pid}/task").glob("*/schedstat"))
        living = sum(int(file.read_text().split()[0]) for file in files) / 1e9
        ended = sum(sum(process.cpu_times()[2:4]) for process in own)
        run.wait()
    with contextlib.suppress(ChildProcessError):
        while os.wait():
            pass
    return living + ended


def calm_cost() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # so that no detached process is missed
    subprocess.run(["cc", "-O2", "-fopenmp", "-xc", "-", "-o", "calm"], input=CALM, text=True, check=True)
    release = install_release()
    for threads, target in ((2, 0.3), (256, 0.15)):
        then, now = (own_cpu_seconds(trimtab, threads) for trimtab in (release, TRIMTAB))
        detail = f"{now:.3f} s and {then:.3f} s"
        result(f"{threads} threads, CPU time / that of {RELEASE}", now / then, target, detail)
        result(f"{threads} threads, share of both CPUs' time", now / (2 * CALM_SECONDS), 0.01)


def compare(name: str, command: list[str]) -> None:
    alone, watched = interleaved(command, [TRIMTAB, "run", "--", *command], PAIRS)
    ratios = [under / without for under, without in zip(watched, alone, strict=True)]
    error = 2.26 * statistics.stdev(ratios) / PAIRS**0.5  # Student's t for 9 degrees of freedom
    detail = f"95% interval ±{error:.3f}; alone {spread(alone)} s; watched {spread(watched)} s"
    result(f"{name}, watched / alone", statistics.mean(ratios), 1.06, detail)


def short_jobs() -> None:
    times = [seconds([TRIMTAB, "run", "--", "true"]) for _ in range(20)]
    result("trimtab run -- true, s", statistics.median(times), 0.6, spread(times))
    jobs = {"LAMMPS": lambda steps: [*MPIRUN, "--bind-to", "core", *lammps(steps)], "GROMACS": gromacs}
    for name, command in jobs.items():
        compare(name, command(round(8000 * SHORT_SECONDS / seconds(command(8000)))))
    runs = json.loads(output("runs", "--json"))
    reports = [json.loads(output("report", run["id"], "--json")) for run in runs]
    result("actions on healthy jobs", sum(len(report["actions"]) for report in reports), 0)


with scratch():
    for part in (calm_cost, short_jobs):
        if part.__name__ in (sys.argv[1:] or [part.__name__]):
            part()
