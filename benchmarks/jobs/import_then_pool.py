"""Loading libgomp with OMP_PROC_BIND=true binds the main thread to one CPU; forked workers inherit it."""

import ctypes
import multiprocessing
import os
import time

ctypes.CDLL("libgomp.so.1")


def work(n):
    return sum(i * i % 7 for i in range(n))


if __name__ == "__main__":
    t = time.time()
    with multiprocessing.Pool(2) as pool:
        pool.map(work, [14_000_000] * 2)
    print("mask", os.sched_getaffinity(0), f"loop {time.time() - t:.2f} s")
