"""Which settings an experiment runs, and in what order."""

import random
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations, product
from math import comb, prod
from typing import NamedTuple

from ..analysis.anova import FactorLayout
from ..core.errors import UserError
from .spec import Setting, Spec

MAX_TRIALS = 100_000
MAX_TRIED_FRACTIONS = 3000


class PlannedRun(NamedTuple):
    """One run that is planned."""

    number: int
    block: int
    setting: Setting
    timeout_seconds: float | None = None


def _aberration(base: int, words: Sequence[int]) -> list[int]:
    """How many words of each length the defining relation has. A word is a set of factors, as bits."""
    relation = [0]
    for i, word in enumerate(words):
        relation += [known ^ (word | 1 << base + i) for known in relation]
    lengths = Counter(word.bit_count() for word in relation)
    return [lengths[length] for length in range(1, base + len(words) + 1)]


def generators(factors: int, fraction: int) -> Sequence[int]:
    """For each added factor, the base factors whose product it is. They give the least aberration if all
    choices can be tried, and otherwise the least that a greedy search finds."""
    base = factors - (added := fraction.bit_length() - 1)
    words = [word for word in range(2**base) if word.bit_count() > 1]
    if comb(len(words), added) <= MAX_TRIED_FRACTIONS:
        return min(combinations(words, added), key=lambda chosen: _aberration(base, chosen))
    found = []
    for pool in (words, [word for word in words if word.bit_count() % 2]):  # odd words give resolution IV
        chosen: list[int] = []
        while len(chosen) < added <= len(pool):
            chosen.append(
                min(set(pool).difference(chosen), key=lambda word: (_aberration(base, [*chosen, word]), word))
            )
        if chosen:
            found.append(chosen)
    return min(found, key=lambda chosen: _aberration(base, chosen))


def _crossed(spec: Spec, names: Sequence[str]) -> Iterator[Setting]:
    return (
        dict(zip(names, levels, strict=True))
        for levels in product(*(spec.factors[name].levels for name in names))
    )


def settings(spec: Spec) -> list[Setting]:
    """Those of one block."""
    levels = {name: list(factor.levels) for name, factor in spec.factors.items()}
    first = {name: own[0] for name, own in levels.items()}
    varying = [name for name, own in levels.items() if len(own) > 1]
    if spec.design == "screening":
        if (count := (1 + sum(len(own) - 1 for own in levels.values())) * spec.blocks) > MAX_TRIALS:
            raise UserError(f"that is {count:,} runs, past the limit of {MAX_TRIALS:,}; use fewer blocks")
        return [first, *(first | {name: level} for name, own in levels.items() for level in own[1:])]
    if (count := prod(map(len, levels.values())) // spec.fraction * spec.blocks) > MAX_TRIALS:
        raise UserError(
            f"that is {count:,} runs, past the limit of {MAX_TRIALS:,}; screen the factors first,"
            f" with 'design: screening'"
        )
    if spec.design != "fractional":
        return list(_crossed(spec, list(levels)))
    words = generators(len(varying), spec.fraction)
    base = len(varying) - len(words)
    columns = [*(1 << i for i in range(base)), *words]
    return [
        first
        | {
            name: levels[name][(row & word).bit_count() % 2]
            for name, word in zip(varying, columns, strict=True)
        }
        for row in range(2**base)
    ]


def _shuffled(
    chance: random.Random, own: Iterable[Setting], plots: Sequence[Sequence[str]]
) -> Iterator[Setting]:
    """The settings of each plot stay together."""
    groups: dict[object, list[Setting]] = {}
    for i, setting in enumerate(own):
        groups.setdefault(tuple(setting[name] for name in plots[0]) if plots else i, []).append(setting)
    # Only `random` is promised to give the same numbers in every version of Python.
    for group in sorted(groups.values(), key=lambda _: chance.random()):
        yield from _shuffled(chance, group, plots[1:]) if plots else group


def _plots(spec: Spec) -> list[list[str]]:
    named = (
        [n for n, f in spec.factors.items() if f.plot == plot and len(f.levels) > 1]
        for plot in ("whole", "sub")
    )
    return list(filter(None, named))


def plan(spec: Spec) -> list[PlannedRun]:
    """A block's order depends only on the seed and its number, so more blocks can be added later."""
    if spec.design == "adaptive":
        return [
            PlannedRun(i, one.block, one.setting, one.timeout_seconds) for i, one in enumerate(spec.trials, 1)
        ]
    own, trials = settings(spec), list[PlannedRun]()
    for block in range(1, spec.blocks + 1):
        for setting in _shuffled(random.Random(f"{spec.seed}/{block}"), own, _plots(spec)):
            trials.append(PlannedRun(len(trials) + 1, block, setting, spec.timeout_seconds))
    return trials


def layout(spec: Spec) -> FactorLayout:
    varying = [name for name, factor in spec.factors.items() if len(factor.levels) > 1]
    order = (
        1 if spec.design == "screening" else 2 if spec.design == "fractional" or len(varying) > 6 else None
    )
    return FactorLayout(varying, "block", [len(names) for names in _plots(spec)], order)
