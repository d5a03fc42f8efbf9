"""Two NumPy workers, each of which starts a BLAS thread for every CPU."""

import multiprocessing
import sys

import numpy as np


def work(seed: int) -> float:
    matrix = np.random.default_rng(seed).random((200, 200))
    return sum(float(np.linalg.solve(matrix @ matrix.T + np.eye(200), matrix).trace()) for _ in range(10))


if __name__ == "__main__":
    with multiprocessing.Pool(2) as pool:
        print(f"answer {sum(pool.map(work, range(int(sys.argv[1]) if len(sys.argv) > 1 else 400))):.6f}")
