"""How soon trouble that is put into a running job is repaired. `faulty` times whole jobs."""

import os
import random
import subprocess
import sys
import time
from pathlib import Path

from diagnosis_jobs import JOBS
from harness import CPUS, MPIRUN, TRIMTAB, lammps, result, scratch, spread, started

from trimtab.daemon.supervisor.probe_setup import SHIPPED_REFLEX_WAIT
from trimtab.probe import preload
from trimtab.probe.page import PageListener

FAULTS = 10
CROWDINGS = 8
PRODUCTS = "import numpy\na = numpy.ones((200, 200))\nwhile True: a @ a"


def time_to_stop(name: str, command: list[str], folder: Path) -> None:
    """Two busy neighbours start, again and again. No agent runs: this process only reads the page."""
    listener, delays = PageListener(preload.listen(folder / "probe.sock")), []
    added = preload.variables(
        preload.library(), folder / "probe.sock", folder, blas=False, reflex_wait=SHIPPED_REFLEX_WAIT
    )
    with started(["env", *(f"{key}={value}" for key, value in added.items()), *command]):
        while not (arrival := next(listener.collect(), None)):
            time.sleep(0.01)
        time.sleep(0.3)
        for _ in range(CROWDINGS):
            while arrival.page.header().stopped:
                time.sleep(0.01)
            begun = time.perf_counter()
            with started(["sh", "-c", "while :; do :; done & while :; do :; done"]):
                while not arrival.page.header().stopped:
                    time.sleep(0.002)
                delays.append(time.perf_counter() - begun)
    result(f"{name}, from crowding to the end of the spin, worst, s", max(delays), 0.1, spread(delays))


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


with scratch() as folder:
    for compiler, runtime in (("gcc", "libgomp"), ("clang", "LLVM")):
        subprocess.run([compiler, "-O2", "-fopenmp", JOBS / "loop.c", "-o", compiler], check=True)
        time_to_stop(runtime, [f"./{compiler}", "1000000000"], folder)
    time_to_stop("OpenBLAS", [sys.executable, "-c", PRODUCTS], folder)
    fault_to_repair()
