"""Trimtab picks the fastest of three ways to count values: trimtab run -- python choose.py"""

import sys
from collections import Counter

import numpy as np

from trimtab import probe


def by_counter(values: np.ndarray) -> int:
    return len(Counter(values.tolist()))


def by_sorting(values: np.ndarray) -> int:
    return 1 + int(np.count_nonzero(np.diff(np.sort(values))))


def by_bins(values: np.ndarray) -> int:
    return int(np.count_nonzero(np.bincount(values)))


method = probe.knob("method", choices=[by_counter, by_sorting, by_bins])
distinct = probe.sensor("distinct")
values, total = np.random.default_rng(0).integers(0, 50_000, 50_000), 0
for _ in range(int(sys.argv[1]) if len(sys.argv) > 1 else 40_000):
    with probe.region("count"):
        total += (found := method.value(values))
    distinct.set(found)
    probe.progress()
print("total", total)
