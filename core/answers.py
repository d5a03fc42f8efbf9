"""Compares a program's outputs word by word, leaving out what varies between two ordinary runs."""

import hashlib
import math
import re
from collections.abc import Sequence
from itertools import zip_longest
from typing import BinaryIO, NamedTuple

MAX_TEXT_BYTES = 64 * 2**20
_WORD = re.compile(rb"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eEdD][-+]?\d+)?(?![\w.])|\w+|\S")
NUMBER = re.compile(rb"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eEdD][-+]?\d+)?")
# A line on which something varies holds timings, which may also agree by chance.
TIMING = re.compile(rb"(?i)time|sec|elapsed|wall|took|speed|perf|flop|/s\b|/day|\d ?[mu]?s\b|%|\||\d:\d\d")

Lines = list[bytes]


class Mismatch(NamedTuple):
    """The first place at which two outputs disagree."""

    expected: str
    found: str


class Agreement(NamedTuple):
    """Two outputs that agree, and how much of them could be compared."""

    compared: int
    ignored: int
    rounded: int
    """All three count words."""


def read_output(file: BinaryIO, ignore: Sequence[re.Pattern[bytes]]) -> Lines:
    """A binary or huge output is compared by its digest."""
    data = file.read(MAX_TEXT_BYTES + 1)
    if len(data) > MAX_TEXT_BYTES or b"\0" in data:
        file.seek(0)
        return [b"sha256_" + hashlib.file_digest(file, "sha256").hexdigest().encode()]  # pyright: ignore
    return [line for line in data.splitlines() if not any(pattern.search(line) for pattern in ignore)]


def _alike(one: bytes | None, other: bytes | None, tolerance: float) -> bool:
    if one == other or one is None or other is None:
        return one == other
    if not all(NUMBER.fullmatch(word) and not word.lstrip(b"+-").isdigit() for word in (one, other)):
        return False
    return math.isclose(
        *(float(word.lower().replace(b"d", b"e")) for word in (one, other)), rel_tol=tolerance
    )


def compare(first: Lines, second: Lines, tried: Lines, tolerance: float) -> Agreement | Mismatch:
    """`first` and `second` are from ordinary runs, and have as many lines as each other."""
    compared = ignored = rounded = 0
    for lines in zip_longest(first, second, tried):
        if None in lines:
            return Mismatch(*(shown(line) for line in lines[::2]))
        words = list(zip_longest(*map(_WORD.findall, lines)))
        steady = [word for word in words if _alike(word[0], word[1], tolerance)]
        if len(steady) < len(words) and TIMING.search(lines[0]):
            steady = []
        if not all(_alike(expected, found, tolerance) for expected, _, found in steady):
            return Mismatch(*(shown(line) for line in lines[::2]))
        # The words around a result that varies say nothing about it.
        compared += (
            len(steady)
            if len(steady) == len(words)
            else sum(bool(NUMBER.fullmatch(w[0] or b"")) for w in steady)
        )
        ignored += len(words) - len(steady)
        rounded += sum(expected != found for expected, _, found in steady)
    return Agreement(compared, ignored, rounded)


def shown(line: bytes | None) -> str:
    return "no more lines" if line is None else f"'{line[:200].decode(errors='replace').strip()}'"
