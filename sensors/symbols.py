"""From an offset in a binary to its function, file and line, by binutils' addr2line."""

import os
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ..core.text import decode

TIMEOUT_SECONDS = 20
_PLACE = re.compile(r"(.*):(\d+|\?)(?: \(discriminator \d+\))?")


class SourceLine(NamedTuple):
    """Where in the source an address comes from."""

    function: str | None = None
    file: str | None = None
    line: int | None = None


def locate(library: bytes, offsets: Sequence[int]) -> list[SourceLine]:
    """Where the parallel regions at these offsets were written, as far as the binary says. It can be slow."""
    lines: list[str] = []
    path = Path(os.fsdecode(library))
    try:
        if path.is_absolute() and path.is_file():
            command = ["addr2line", "--functions", "--demangle", "--exe", path, *map(hex, offsets)]
            done = subprocess.run(
                command, stdin=subprocess.DEVNULL, capture_output=True, timeout=TIMEOUT_SECONDS,
                env={"PATH": os.environ.get("PATH", os.defpath)},  # with no debuginfod to go and ask
            )  # fmt: skip
            lines = decode(done.stdout).splitlines()
    except (OSError, subprocess.TimeoutExpired):
        pass
    if len(lines) != 2 * len(offsets):
        return [SourceLine()] * len(offsets)
    return list(map(_source, lines[::2], lines[1::2]))


def _source(function: str, place: str) -> SourceLine:
    if (match := _PLACE.fullmatch(place)) and match[2] not in ("?", "0"):
        return SourceLine(function, match[1], int(match[2]))
    # In a stripped binary, addr2line names whichever exported function happens to come before.
    return SourceLine(function if re.search("_omp_fn|omp_outlined", function) else None)
