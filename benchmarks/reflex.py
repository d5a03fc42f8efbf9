"""How soon a crowded job stops spinning, and crowded jobs of about 5 s against their best fixed setting.

Arguments choose rows by part of their name. TORCH_PYTHON names a Python that has PyTorch and LightGBM.
"""

import contextlib
import math
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from harness import MPIRUN, TRIMTAB, result, scratch, spread, started, together

from trimtab.daemon.supervisor.probe_setup import SHIPPED_REFLEX_WAIT
from trimtab.probe import preload
from trimtab.probe.page import PageListener

ROUNDS = int(os.environ.get("ROUNDS", "3"))
CROWDINGS = 8
CUT_OFF_SECONDS = 15
SOURCES = {
    "loop.c": """
#include <stdio.h>
#include <stdlib.h>
#ifdef MPI
#include <mpi.h>
#endif
int main(int count, char **words) {
    double total = 0;
#ifdef MPI
    MPI_Init(&count, &words);
#endif
    for (long step = 0; step < atol(words[1]); step++) {
        double sum = 0;
#pragma omp parallel for reduction(+ : sum)
        for (long i = 0; i < 100000; i++) sum += 1.0 / (1.0 + i + step);
#ifdef MPI
        MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
#endif
        total += sum;
    }
    printf("%f\\n", total);
#ifdef MPI
    MPI_Finalize();
#endif
}
""",
    "ridge.py": """
import multiprocessing, sys, numpy as np
def fit(seed):
    chance = np.random.default_rng(seed)
    x, y = chance.random((1500, 300)), chance.random(1500)
    return np.linalg.solve(x.T @ x + np.eye(300), x.T @ y).sum()
print(sum(multiprocessing.Pool(2).map(fit, range(int(sys.argv[1])))))
""",
    "train.py": """
import multiprocessing, sys, torch
from torch import nn
def train(seed):
    torch.manual_seed(seed)
    net = nn.Sequential(nn.Linear(256, 512), nn.GELU(), nn.Linear(512, 512), nn.GELU(), nn.Linear(512, 10))
    x, y = torch.randn(256, 256), torch.randint(10, (256,))
    for _ in range(int(sys.argv[1])):
        net.zero_grad()
        nn.functional.cross_entropy(net(x), y).backward()
        with torch.no_grad():
            for weights in net.parameters(): weights -= 0.1 * weights.grad
multiprocessing.Pool(2).map(train, range(2))
""",
    "boost.py": """
import sys
sys.modules["sklearn"] = sys.modules["pandas"] = None  # only to start sooner
import lightgbm, numpy as np
x = np.random.default_rng(0).standard_normal((30000, 30))
data = lightgbm.Dataset(x, np.sin(x[:, 0] * x[:, 1]) + x[:, 2] ** 2)
lightgbm.train({"verbose": -1, "deterministic": True, "force_col_wise": True}, data, int(sys.argv[1]))
""",
}
PRODUCTS = "import numpy\na = numpy.ones((200, 200))\nwhile True: a @ a"
ONE = ["OMP_NUM_THREADS=1", "OPENBLAS_NUM_THREADS=1"]


class Row(NamedTuple):
    name: str
    command: list[str]
    copies: int = 1
    fixed: list[str] = ONE
    options: tuple[str, ...] = ()
    under_quota: bool = False


@contextlib.contextmanager
def one_cpus_quota() -> Iterator[list[str]]:
    """The start of a command that runs under it."""
    v1 = Path("/sys/fs/cgroup/cpu")
    group = (v1 if v1.is_dir() else v1.parent) / f"trimtab-bench-{os.getpid()}"
    group.mkdir()
    try:
        (group / ("cpu.cfs_quota_us" if v1.is_dir() else "cpu.max")).write_text("100000")
        yield ["sh", "-c", f'echo $$ > {group}/cgroup.procs; exec "$@"', "sh"]
    finally:
        while (group / "cgroup.procs").read_text():
            time.sleep(0.05)
        group.rmdir()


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


def compare(row: Row) -> None:
    with one_cpus_quota() if row.under_quota else contextlib.nullcontext([]) as limit:
        commands = (
            [*limit, "env", *row.fixed, *row.command],
            [*limit, TRIMTAB, "run", *row.options, "--", *row.command],
        )
        times = [
            [together(command, row.copies, CUT_OFF_SECONDS) for command in commands] for _ in range(ROUNDS)
        ]
    fixed, steered = zip(*times, strict=True)
    ratio = statistics.median(steered) / statistics.median(fixed)
    detail = f"fixed {spread(fixed)} s; trimtab {spread(steered)} s"
    result(
        f"{row.name}, trimtab / fixed",
        math.inf if math.isnan(ratio) else ratio,
        1.2 if row.options else 1.1,
        detail,
    )


def rows() -> Iterator[Row]:
    threads = ("--allow", "threads")
    yield Row("Two libgomp loops", ["./gcc", "20000"], 2)
    yield Row("Two LLVM loops", ["./clang", "11000"], 2)
    yield Row("Two NumPy workers", [sys.executable, "ridge.py", "500"])
    yield Row("A loop under a quota", ["./gcc", "20000"], under_quota=True)
    yield Row("A loop under a quota, with leave", ["./gcc", "20000"], options=threads, under_quota=True)
    if shutil.which("mpicc"):
        subprocess.run(["mpicc", "-O2", "-DMPI", "loop.c", "-o", "ranks"], check=True)
        command = [*MPIRUN, "--bind-to", "none", "-np", "2", "./ranks", "8000"]
        yield Row("Two MPI jobs", command, 2, ["OMPI_MCA_mpi_yield_when_idle=1"])
    if python := os.environ.get("TORCH_PYTHON"):
        yield Row("Two PyTorch workers", [python, "train.py", "250"])
        yield Row("LightGBM under a quota", [python, "boost.py", "400"], under_quota=True)


def chosen(name: str) -> bool:
    return any(part in name for part in sys.argv[1:] or [""])


with scratch() as folder:
    for file, text in SOURCES.items():
        Path(file).write_text(text)
    for compiler in ("gcc", "clang"):
        subprocess.run([compiler, "-O2", "-fopenmp", "loop.c", "-o", compiler], check=True)
    if chosen("delay"):
        time_to_stop("libgomp", ["./gcc", "1000000000"], folder)
        time_to_stop("LLVM", ["./clang", "1000000000"], folder)
        time_to_stop("OpenBLAS", [sys.executable, "-c", PRODUCTS], folder)
    for row in rows():
        if chosen(row.name):
            compare(row)
