"""ANOVA beside statsmodels, and selection by entropy."""

import resource
import time
from collections.abc import Callable
from statistics import median

import numpy as np
import pandas as pd
from harness import result, scratch
from statsmodels.formula.api import ols
from statsmodels.stats.anova import anova_lm

from trimtab.analysis.anova import FactorLayout, analyse
from trimtab.analysis.selection import select
from trimtab.analysis.sources import read_data


def timed(work: Callable[[], object]) -> float:
    begun = time.perf_counter()
    work()
    return time.perf_counter() - begun


chance = np.random.default_rng(0)
with scratch() as folder:
    for name, rank in (("of rank 9", 9), ("independent", 50)):
        mixed = chance.random((2000, rank)) @ (chance.normal(size=(rank, 50)) if rank < 50 else np.eye(50))
        pd.DataFrame(mixed + chance.normal(0, 0.01, mixed.shape)).add_prefix("m").to_csv("m.csv", index=False)
        seconds = timed(lambda: print(len(select(read_data(folder / "m.csv")).selected), "selected"))
        result(f"seconds to select among 2,000 runs of 50 metrics, {name}", seconds, 10)
    result("peak MiB", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, 1024)

    frame = pd.DataFrame(
        {name: chance.integers(0, levels, 100_000) for name, levels in zip("abc", (3, 4, 5), strict=True)}
    )
    frame.assign(y=chance.normal(frame["a"])).to_csv("t.csv", index=False)
    pairs = [
        (
            timed(lambda: analyse(read_data(folder / "t.csv"), "y", FactorLayout(list("abc")))),
            timed(lambda: anova_lm(ols("y ~ C(a) * C(b) * C(c)", pd.read_csv("t.csv")).fit(), typ=2)),
        )
        for _ in range(3)
    ]
    ours, theirs = map(median, zip(*pairs, strict=True))
    result(
        "ANOVA of 100,000 unbalanced rows, from the file / statsmodels",
        ours / theirs,
        1,
        f"{ours:.2f} s, {theirs:.2f} s",
    )
