"""Made-up windows of accesses with known patterns. They are the network's only training, and so define its
terms.

- Sequential: up to four streams that go straight on, with a jump at most every 16 accesses.
- Strided: runs of up to 20 accesses that start a fixed step apart, in rows or in interleaved streams.
- Random: runs of up to 8 accesses that start anywhere, or at a few hot places.

Any of them may have some strays, as to a header or an index.
"""

from collections.abc import Callable, Iterator
from itertools import count, cycle, islice
from random import Random

import numpy as np
from numpy.typing import NDArray

from ...probe.page import ACCESS, WINDOW
from .network import GROUPS

Size = Callable[[], int]
Stream = Iterator[tuple[int, int]]
"""Offsets and sizes."""
_FAR = 2**36


def _runs(starts: Iterator[int], length: Callable[[], int], size: Size) -> Stream:
    for offset in starts:
        for _ in range(length()):
            yield offset, (taken := size())
            offset += taken


def _mixed(chance: Random, streams: list[Stream]) -> Stream:
    turns = cycle(streams) if chance.random() < 0.7 else (chance.choice(streams) for _ in count())
    return map(next, turns)


def _sequential(chance: Random, unit: int, size: Size, _length: int) -> Stream:
    least = chance.choice([16, 40, 1000, 1000])
    streams = [
        _runs((chance.randrange(_FAR) for _ in count()), lambda: chance.randint(least, 4 * least), size)
        for _ in range(chance.choice([1, 1, 1, 1, 2, 3, 4]))
    ]
    return _mixed(chance, [islice(stream, chance.randrange(least), None) for stream in streams])


def _strided(chance: Random, unit: int, size: Size, length: int) -> Stream:
    run = min(chance.choice([1, 1, 1, 1, 2, 3, 4, 8, chance.randint(1, 20)]), max(round(length / 3.2), 1))
    simple = run > 2 or length < WINDOW
    row = _FAR if simple else chance.choice([_FAR, _FAR, chance.randint(5, 30)])
    stride = int(run * unit * chance.choice([2, 2 ** chance.uniform(1, 12)])) * chance.choice([1, 1, 1, -1])
    stride = -unit if run == 1 and chance.random() < 0.05 else stride
    # A library may round each offset down to a block.
    block = chance.choice([1, 1, unit]) if abs(stride) > 3 * run * unit else 1

    def starts() -> Iterator[int]:
        while True:
            first = 64 * _FAR + chance.randrange(_FAR)
            yield from ((first + i * stride) % 2**52 // block * block for i in range(row))

    streams = [
        _runs(starts(), lambda: run, size) for _ in range(1 if simple else chance.choice([1, 1, 1, 2, 3]))
    ]
    return islice(map(next, cycle(streams)), chance.randrange(30), None)


def _random(chance: Random, unit: int, size: Size, length: int) -> Stream:
    blocks, most = int(2 ** chance.uniform(6, 24)), min(chance.choice([1, 1, 1, 2, 3, 8]), length // 5)
    hot = [chance.randrange(blocks) for _ in range(chance.randint(1, 8))]
    heat = chance.choice([0, 0, 0.3, 0.6])
    picks = [
        chance.choice(hot) if chance.random() < heat else chance.randrange(blocks) for _ in range(3 * WINDOW)
    ]
    if chance.random() < 0.2:  # each lookup first reads the same few places
        path = hot[: chance.randint(1, 3)]
        picks = [block for _ in picks for block in (*path, chance.randrange(blocks))]
    elif blocks > 2**13 and chance.random() < 0.2:
        picks = sorted(set(picks))
    fixed = chance.random() < 0.5
    return _runs(
        (unit * pick for pick in cycle(picks)), lambda: most if fixed else chance.randint(1, most), size
    )


def _window(chance: Random, pattern: str, access: str, sizes: str) -> list[tuple[int, int, int]]:
    length, unit = chance.choice([WINDOW, WINDOW, chance.randint(6, WINDOW)]), 2 ** chance.randint(6, 20)
    menu = [chance.randint(unit // 8, unit) for _ in range(chance.choice([2, 3, 8, 64]))]
    turns = cycle(menu)
    size = (
        (lambda: unit) if sizes == "uniform" else chance.choice([lambda: chance.choice(menu), turns.__next__])
    )
    stream = {"sequential": _sequential, "strided": _strided, "random": _random}[pattern](
        chance, unit, size, length
    )
    writes = {"reading": 0.0, "writing": 1.0, "both": chance.uniform(0.25, 0.75)}[access]
    strays = chance.choice([0, 0, 0.03, 0.08]) * (length > 20)
    rewrites = access == "both" and length == WINDOW and chance.random() < 0.3
    accesses = []
    for offset, taken in islice(stream, length):
        if rewrites:
            accesses += [(offset, taken, 0), (offset, taken, 1)]
        else:
            accesses.append((offset, taken, int(chance.random() < writes)))
        if chance.random() < strays:
            accesses.append((chance.randrange(_FAR), chance.choice([unit, 24]), accesses[-1][2]))
    return accesses[:length]


def examples(number: int, seed: int) -> tuple[NDArray[np.void], list[dict[str, str]]]:
    """Windows, and the name of each in every group."""
    chance, windows = Random(seed), np.zeros((number, WINDOW), ACCESS)
    labels = [{group: chance.choice(names) for group, names in GROUPS.items()} for _ in range(number)]
    for window, label in zip(windows, labels, strict=True):
        accesses = _window(chance, **label)
        window[: len(accesses)] = accesses
    return windows, labels
