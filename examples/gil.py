"""Pure-Python work in a pool. In threads it takes turns at the GIL. Usage: gil.py threads|processes"""

import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor


def tokenise(seed: int) -> int:
    digest = 0
    for position in range(2_000_000):
        digest = (digest * 31 + position + seed) % 1000003
    return digest


if __name__ == "__main__":
    with (ThreadPoolExecutor if sys.argv[1] == "threads" else ProcessPoolExecutor)(4) as pool:
        print("answer", sum(pool.map(tokenise, range(24))))
