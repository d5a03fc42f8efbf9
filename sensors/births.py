"""The tasks that the node has gained, known from its newest PID. That spares a search of /proc."""

from typing import NamedTuple

from .files import read_once
from .procfs import parse_pid_status

# Past this many, searching /proc is the cheaper.
MAX_BIRTHS = 16


class Birth(NamedTuple):
    """A new task."""

    process: int
    """For a thread, the one that it is in."""
    parent: int


class Births:
    """Remembers the newest PID from one call to the next."""

    def __init__(self) -> None:
        self._newest_pid: int | None = None
        self._recent: range | None = range(0)

    def take(self, newest_pid: int | None) -> list[Birth] | None:
        """Those that are still there, or None if they cannot be told.

        A PID is allotted just before its task shows in /proc, so each is looked for by two calls.
        """
        last, earlier, self._newest_pid = self._newest_pid, self._recent, newest_pid
        self._recent = None
        if last and newest_pid and 0 <= newest_pid - last <= MAX_BIRTHS:
            self._recent = range(last + 1, newest_pid + 1)
        if earlier is None or self._recent is None:
            return None
        return [
            Birth(*map(int, parse_pid_status(status, (b"Tgid", b"PPid"))))
            for tid in (*earlier, *self._recent)
            if (status := read_once(f"/proc/{tid}/status"))
        ]
