"""Leaves probes' pages in systemd's store of descriptors, so that the next agent gets them back.

A probe sends its page once, as its process starts. See FileDescriptorStoreMax in systemd.service(5).
"""

import contextlib
import os
from collections import deque
from collections.abc import Iterator

from ...core.identity import TaskId, identify
from ...probe.page import Arrival, Page
from ..service import Notifier

# Most processes of a shell script are gone by then, and systemd is spared hearing of them.
YOUNG_SECONDS = 2.0
MAX_YOUNG = 1024
SWEEP_SECONDS = 10.0
_FIRST_DESCRIPTOR = 3


class PageStore:
    """Each page is stored under the name 'PID-START-UID'."""

    def __init__(self, notifier: Notifier) -> None:
        self._notifier, self._sweep_due = notifier, 0.0
        self._young: deque[tuple[float, TaskId, int, int]] = deque()
        """When each came, with its process, its user and a descriptor."""
        self._stored: dict[TaskId, str] = {}

    def restored(self) -> Iterator[Arrival]:
        """Those that the last agent left, whose processes still run. They name no owner."""
        if os.environ.get("LISTEN_PID") != str(os.getpid()):
            return
        for descriptor, name in enumerate(os.environ.get("LISTEN_FDNAMES", "").split(":"), _FIRST_DESCRIPTOR):
            with contextlib.suppress(OSError, ValueError):
                pid, start_ticks, uid = map(int, name.split("-"))
                self._stored[process := TaskId(pid, start_ticks)] = name
                try:
                    if process.alive():
                        yield Arrival(0, pid, uid, Page(descriptor))
                finally:
                    os.close(descriptor)

    def offer(self, now: float, arrival: Arrival) -> None:
        if self._notifier.heard and len(self._young) < MAX_YOUNG:
            with contextlib.suppress(OSError):
                self._young.append((now, identify(arrival.pid), arrival.uid, os.dup(arrival.descriptor)))

    def tick(self, now: float) -> None:
        while self._young and now - self._young[0][0] > YOUNG_SECONDS:
            _, process, uid, descriptor = self._young.popleft()
            if process.alive():
                self._remove(process)  # the page of the program that it ran before
                name = self._stored[process] = f"{process.id}-{process.start_ticks}-{uid}"
                self._notifier.say(f"FDSTORE=1\nFDNAME={name}", [descriptor])
            os.close(descriptor)
        if now >= self._sweep_due:
            self._sweep_due = now + SWEEP_SECONDS
            for process in [process for process in self._stored if not process.alive()]:
                self._remove(process)

    def _remove(self, process: TaskId) -> None:
        if name := self._stored.pop(process, None):
            self._notifier.say(f"FDSTOREREMOVE=1\nFDNAME={name}")
