"""Whether a run gave the baseline's answer. It is `verify`'s comparison, with more care over timings.

A faster run prints other timings, even where two baseline runs happened to print the same.
"""

import re
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import Literal, NamedTuple

from ...core.answers import NUMBER, TIMING, Lines, Mismatch, compare, shown

Outputs = Mapping[str, Lines]
"""By what a message calls them."""
Answer = Literal["same", "rounding", "unchecked"]

# What a parallel sum may differ by from one run to the next.
OWN_ROUNDING = 1e-9
# So many digits do not agree by chance.
PRECISE_DIGITS = 5
_FIGURE = rb"\d[\d.]{0,30}(?:e[-+]?\d+)?"
_UNITS = rb"(?:threads?|ranks?|procs?|process(?:es|ors?)?|cpus?|cores?|MPI tasks?)"
# Durations, rates, clock times, and counts of threads or ranks.
_INCIDENTAL = re.compile(
    rb"(?i)(?<![\w.])%s ?(?:(?:[mun]?s|m?secs?|seconds?|minutes?)\b|[\w-]{0,20}/(?:s|sec|day)\b|%% ?cpu)"
    rb"|\b(?:\w{0,20}time|elapsed|took|wall|duration)\b[^\w\n]{1,12}%s(?::[\d.]+)*"
    rb"|\b\d+:\d\d:\d\d\b"
    rb"|\b\d{1,6} (?:OpenMP |OMP |MPI )?%s\b|(?<![a-z])%s[ :=]{1,12}\d{1,6}(?![\w.])"
    % (_FIGURE, _FIGURE, _UNITS, _UNITS)
)
_SEPARATE_NUMBER = re.compile(rb"(?<![\w.])" + NUMBER.pattern + rb"(?![\w%])")


def _value(number: bytes) -> float:
    return float(number.lower().replace(b"d", b"e"))


def _is_precise(number: bytes) -> bool:
    digits = re.sub(rb"[eEdD].*|\D", b"", number)
    return len(digits.strip(b"0")) >= PRECISE_DIGITS


def _nearest(wanted: Sequence[bytes], line: bytes) -> bytes:
    numbers = _SEPARATE_NUMBER.findall(line) or [b"0"]
    return b" ".join(
        one if one in numbers else min(numbers, key=lambda other: abs(_value(other) - _value(one)))
        for one in wanted
    )


class Checked(NamedTuple):
    """How well a run agrees with the baseline."""

    answer: Answer | None
    """None if it does not."""
    difference: str = ""


class Varying(NamedTuple):
    """A line that the baseline itself changes, and that is no timing."""

    text: str
    is_result: bool
    """Whether it looks like one: it is a decimal number that varies, or a file's digest."""


class Reference:
    """The baseline's outputs, and what varies among them."""

    def __init__(self, first: Outputs, tolerance: float) -> None:
        self._first = first
        self._second = {name: list(lines) for name, lines in first.items()}
        """Each line as the baseline has printed it otherwise, if it has."""
        self._tolerance = tolerance

    def add(self, outputs: Outputs) -> str | None:
        """Another run of the baseline. Says how it differs, if the two cannot be lined up."""
        for name, lines in self._first.items():
            if len(others := outputs.get(name, [])) != len(lines):
                return f"{name} had {len(lines):,} lines, and then {len(others):,}"
        for name, lines in self._first.items():
            for index, (line, other) in enumerate(zip(lines, outputs[name], strict=True)):
                if other != line:
                    self._second[name][index] = other
        return None

    def _comparable(self, first: bytes, second: bytes, tried: bytes) -> tuple[bytes, bytes, bytes]:
        """Without what is incidental. Of a line of timings, only the steady, precise numbers are left."""
        loose = first != second and TIMING.search(first)
        first, second, tried = (_INCIDENTAL.sub(b" ", line) for line in (first, second, tried))
        if not loose:
            return first, second, tried
        others = _SEPARATE_NUMBER.findall(second)
        steady = [one for one in _SEPARATE_NUMBER.findall(first) if _is_precise(one) and one in others]
        return b" ".join(steady), b" ".join(steady), _nearest(steady, tried)

    def varying(self) -> Varying | None:
        found = None
        for name, lines in self._first.items():
            for line, other in zip(lines, self._second[name], strict=True):
                if line == other:
                    continue
                first, second, _ = self._comparable(line, other, line)
                if isinstance(compare([first], [first], [second], OWN_ROUNDING), Mismatch):
                    words = set(_SEPARATE_NUMBER.findall(first)) - set(_SEPARATE_NUMBER.findall(second))
                    text = f"{name} had {shown(line)}, and then {shown(other)}"
                    if line.startswith(b"sha256_") or any(b"." in word for word in words):
                        return Varying(text, True)
                    found = found or Varying(text, False)
        return found

    def check(self, outputs: Outputs) -> Checked:
        compared = rounded = False
        for name, lines in self._first.items():
            for first, second, tried in zip_longest(lines, self._second[name], outputs.get(name, [])):
                if first == second == tried and compared:
                    continue
                found = Mismatch("", "")
                if first is not None and tried is not None:
                    one, two, own = self._comparable(first, second, tried)
                    tolerance = self._tolerance if one == two else max(self._tolerance, OWN_ROUNDING)
                    found = compare([one], [two], [own], tolerance)
                if isinstance(found, Mismatch):
                    return Checked(None, f"{name} has {shown(tried)} in place of {shown(first)}")
                compared = compared or found.compared > 0
                rounded = rounded or found.rounded > 0
        if not compared:
            return Checked("unchecked")
        return Checked("rounding" if rounded else "same")
