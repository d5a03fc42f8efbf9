"""Keeps two agents on one host from sending their threads to the same idle CPU."""

import contextlib
import fcntl
import os
import struct
from pathlib import Path

_STAMP = struct.Struct("d")


def take_turn(folder: Path, measured_since: float, now: float) -> bool:
    """False if an agent has moved a thread since this one began to measure which CPUs are idle."""
    # The turn is a courtesy: where the file cannot be written, the rules' cool-down parts the agents.
    with (
        contextlib.suppress(OSError),
        os.fdopen(os.open(folder / "last-move", os.O_RDWR | os.O_CREAT, 0o600), "r+b") as file,
    ):
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        stamp = file.read(_STAMP.size)
        # A stamp far ahead of now is from an earlier boot.
        if len(stamp) == _STAMP.size and measured_since < _STAMP.unpack(stamp)[0] < now + 1:
            return False
        file.seek(0)
        file.write(_STAMP.pack(now))
    return True
