"""Slow jobs after public reports, which diagnosis_jobs.py names. Usage: reported.py NAME"""

import multiprocessing
import sys
from pathlib import Path


def sort_frame(seed):
    import polars as pl

    frame = pl.DataFrame({"key": [(i * 7919 + seed) % 1000 for i in range(200_000)]})
    return frame.group_by("key").len().sort("key").height


def polars_then_fork():
    sort_frame(0)
    print(multiprocessing.get_context("fork").Pool(2).map(sort_frame, range(4)))


def join_before_get():
    results = multiprocessing.Queue()
    worker = multiprocessing.Process(target=results.put, args=[list(range(100_000))])
    worker.start()
    worker.join()
    print(len(results.get()))


def summed_losses():
    import torch

    net = torch.nn.Sequential(torch.nn.Linear(256, 1024), torch.nn.Tanh(), torch.nn.Linear(1024, 1))
    total = 0
    for _ in range(100_000):
        total += net(torch.randn(128, 256)).square().mean()


def joblib_threads():
    from difflib import SequenceMatcher

    from joblib import Parallel, delayed

    def likeness(i):
        return SequenceMatcher(None, str(7 ** (200 + i % 9)), str(3 ** (380 + i % 7))).ratio()

    print(sum(Parallel(2, backend="threading", batch_size=20)(map(delayed(likeness), range(1200)))))


def boost(seed):
    import numpy as np
    from sklearn.ensemble import HistGradientBoostingRegressor

    x = np.random.default_rng(seed).random((2000, 10))
    return HistGradientBoostingRegressor(max_iter=60).fit(x, x.sum(axis=1)).score(x, x.sum(axis=1))


def boosting_in_workers():
    print(multiprocessing.Pool(2).map(boost, range(6)))


def blas_in_prange():
    import numba
    import numpy as np

    @numba.njit(parallel=True)
    def products(a, count):
        total = 0.0
        for _ in numba.prange(count):
            total += (a @ a)[0, 0]
        return total

    print(products(np.ones((200, 200)), 4000))


def make_features():
    import numpy as np

    Path("features").mkdir(exist_ok=True)
    for i in range(12_000):
        np.save(f"features/{i}.npy", np.full(2048, i, "f"))


def load_features():
    import numpy as np

    order = np.random.default_rng(0).permutation(12_000)
    print(sum(float(np.load(f"features/{i}.npy").mean()) for i in order))


def concatenate_in_loop():
    import numpy as np

    group = np.empty((0, 256, 256))
    for _ in range(300):
        group = np.concatenate([group, np.ones((1, 256, 256))])
    print(group.shape)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
