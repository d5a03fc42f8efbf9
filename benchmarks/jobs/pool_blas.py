"""multiprocessing.Pool, each task a ridge fit by NumPy. Run with OpenBLAS or MKL. argv: processes tasks"""

import multiprocessing as mp
import sys

import numpy as np


def fit(seed):
    r = np.random.default_rng(seed)
    X = r.random((1500, 300))
    y = r.random(1500)
    return float(np.linalg.solve(X.T @ X + np.eye(300), X.T @ y).sum())


print(repr(sum(mp.Pool(int(sys.argv[1])).map(fit, range(int(sys.argv[2]))))))
