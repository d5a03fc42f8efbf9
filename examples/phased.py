"""A job with known phases: it computes, writes a checkpoint, and waits. Usage: phased.py [ROUNDS [WORKERS]]

It prints when each phase begins. WORK in the environment scales the computing.
"""

import multiprocessing
import os
import sys
import tempfile
import time

rounds, workers = (*map(int, sys.argv[1:]), *(3, 1)[len(sys.argv) - 1 :])


def compute(_worker: int) -> int:
    return sum(i * i % 7 for i in range(int(float(os.environ.get("WORK", "1")) * 30_000_000)))


def checkpoint() -> None:
    block, until = os.urandom(2**20), time.monotonic() + 1.5
    with tempfile.TemporaryFile(dir=".") as file:
        while time.monotonic() < until:
            file.seek(0)
            file.writelines([block] * 16)
            os.fsync(file.fileno())


def begin(phase: str) -> None:
    print(phase, time.time(), flush=True)


with multiprocessing.get_context("fork").Pool(workers) as pool:
    for _ in range(rounds):
        begin("waiting")
        time.sleep(1.5)
        begin("compute")
        pool.map(compute, range(workers), 1)
        begin("I/O")
        checkpoint()
