"""A process's address space, from /proc/PID/maps. Reading it holds up the process's own mmap calls."""

import os
import re
from bisect import bisect_right
from typing import NamedTuple

from .files import read_once

_PYTHON = re.compile(r"/(lib)?python[\d.]*[a-z]?(\.so[\d.]*)?( \(deleted\))?$")


class Mapping(NamedTuple):
    """One line of the file."""

    start: int
    end: int
    permissions: str
    offset: int
    path: str


def parse_pid_maps(data: bytes) -> list[Mapping]:
    mappings = []
    for line in data.splitlines():
        span, permissions, offset, _, _, *path = line.split(None, 5)
        start, end = (int(bound, 16) for bound in span.split(b"-"))
        name = os.fsdecode(path[0]) if path else ""
        mappings.append(Mapping(start, end, permissions.decode(), int(offset, 16), name))
    return mappings


class AddressSpace:
    """Finds what an address belongs to."""

    def __init__(self, mappings: list[Mapping]) -> None:
        self._mappings = mappings
        self._starts = [mapping.start for mapping in mappings]
        self.is_python = any(_PYTHON.search(mapping.path) for mapping in mappings)

    @classmethod
    def read(cls, pid: int) -> "AddressSpace":
        return cls(parse_pid_maps(read_once(f"/proc/{pid}/maps") or b""))

    def at(self, address: int) -> Mapping | None:
        index = bisect_right(self._starts, address) - 1
        return self._mappings[index] if index >= 0 and address < self._mappings[index].end else None

    def in_python_data(self, address: int) -> bool:
        """Whether it is one of the interpreter's static variables. The GIL is; a program's locks are not."""
        mapping = self.at(address)
        if mapping and not mapping.path:
            # The part of .bss that lies past the file's last page is mapped anonymously.
            mapping = self.at(mapping.start - 1) if address - mapping.start < 2**19 else None
        return mapping is not None and _PYTHON.search(mapping.path) is not None
