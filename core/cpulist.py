"""The kernel's notations for sets of CPUs."""

import re
from collections.abc import Collection, Iterable
from itertools import groupby

from .errors import UserError

MAX_CPU = 65535
_RANGE = re.compile(r"(\d{1,9})(?:-(\d{1,9})(?::([1-9]\d{0,8}))?)?")


def parse_cpulist(text: str) -> frozenset[int]:
    """'0-3,8', with taskset's strides ('0-14:2'). Blank text is the empty set, as in sysfs."""
    cpus: set[int] = set()
    room = 4 * MAX_CPU  # ranges may overlap, but not without end
    for part in filter(None, map(str.strip, text.strip("\0\n").split(","))):
        match = _RANGE.fullmatch(part)
        if not match or not int(match[1]) <= int(match[2] or match[1]) <= MAX_CPU:
            raise UserError(f"'{text[:80]}' is not a CPU list; write it like 0-3,8")
        cpus.update(named := range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1)))
        if (room := room - len(named)) < 0:
            raise UserError("the CPU list names the same CPUs over and over; name each once, like 0-3,8")
    return frozenset(cpus)


def parse_cpumap(text: str) -> frozenset[int]:
    """A hexadecimal bitmap in comma-separated words, such as '00000000,0000000f'."""
    bits = int(text.strip("\0\n").replace(",", ""), 16)
    return frozenset(cpu for cpu in range(bits.bit_length()) if bits >> cpu & 1)


def format_cpulist(cpus: Iterable[int]) -> str:
    runs = ([cpu for _, cpu in run] for _, run in groupby(enumerate(sorted(cpus)), lambda p: p[1] - p[0]))
    return ",".join(str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)


def name_cpus(cpus: Iterable[int]) -> str:
    """'CPU 3' or 'CPUs 0-3'."""
    unique = set(cpus)
    return ("CPU " if len(unique) == 1 else "CPUs ") + format_cpulist(unique) if unique else "no CPU"


def name_ranks(ranks: Collection[int]) -> str:
    return f"{'rank' if len(ranks) == 1 else 'ranks'} {format_cpulist(ranks)}"
