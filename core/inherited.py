"""What this process was started with, and so what a job must start with. Python changes some of it at once,
so the launcher, bin/trimtab, reads it first and hands it on in variables."""

import os
import signal
from collections.abc import Collection, Mapping
from pathlib import Path

# Python ignores these for itself, whatever it was given.
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)


def given_environment(changes: Mapping[str, str | None]) -> list[bytes]:
    """Each entry as it was given, but for `changes`. A value of None unsets a variable."""
    if handed := os.environ.get("TRIMTAB_GIVEN"):
        given = [os.environb[b"TRIMTAB_GIVEN_%d" % number] for number in range(int(handed.split()[0]))]
    else:
        given = Path("/proc/self/environ").read_bytes().split(b"\0")[:-1]
    kept = [entry for entry in given if os.fsdecode(entry.partition(b"=")[0]) not in changes]
    return kept + [os.fsencode(f"{name}={value}") for name, value in changes.items() if value is not None]


def ignored_signals() -> Collection[int]:
    """Those that were ignored at the start. Call it before any disposition is changed."""
    ignored = {number for number in signal.valid_signals() if signal.getsignal(number) == signal.SIG_IGN}
    mask = int(os.environ.get("TRIMTAB_GIVEN", "").partition(" ")[2] or "0", 16)
    return ignored - {number for number in _IGNORED_BY_PYTHON if not mask >> (number - 1) & 1}
