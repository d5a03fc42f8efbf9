"""Reads the service's rule file again when it changes, or on SIGHUP.

Another process parses it, so the agent neither waits nor loads the parsers.
"""

import logging
import os
import subprocess
import sys
from pathlib import Path

import msgspec

from ...rules.model import RuleBase

log = logging.getLogger(__name__)

CHECK_SECONDS = 1.0
POLL_SECONDS = 0.1
MAX_PARSE_SECONDS = 60.0


def stamp_of(path: Path) -> tuple[int, ...]:
    try:
        found = path.stat()
    except OSError:
        return ()
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


class Reloader:
    def __init__(self, path: Path, stamp: tuple[int, ...]) -> None:
        """`stamp` is from just before the rules in force were read."""
        self.next_due = 0.0
        self._path, self._stamp = path, stamp
        self._asked = False
        self._parser: tuple[subprocess.Popen[bytes], int, float] | None = None
        """With the descriptor that it writes to, and its deadline."""

    def ask(self) -> None:
        self._asked, self.next_due = True, 0.0

    def poll(self, now: float) -> RuleBase | None:
        if now < self.next_due:
            return None
        base = self._collect(now, *self._parser) if self._parser else None
        if not self._parser and ((stamp := stamp_of(self._path)) != self._stamp or self._asked):
            self._stamp, self._asked = stamp, False
            self._start(now)
        self.next_due = now + POLL_SECONDS if self._parser else int(now) + CHECK_SECONDS
        return base

    def _start(self, now: float) -> None:
        output = os.memfd_create("trimtab-rules")
        command = [sys.executable, "-P", "-m", "trimtab.rules", self._path]
        try:
            process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output)
        except OSError as error:
            os.close(output)
            log.error("the old rules stay in force: cannot read the new ones (%s)", error.strerror)
        else:
            self._parser = process, output, now + MAX_PARSE_SECONDS

    def _collect(
        self, now: float, process: subprocess.Popen[bytes], output: int, deadline: float
    ) -> RuleBase | None:
        if process.poll() is None:
            if now > deadline:
                process.kill()
            return None
        self._parser, data = None, os.pread(output, os.fstat(output).st_size, 0)
        os.close(output)
        try:
            answer = msgspec.msgpack.decode(data, type=RuleBase | str)
        except msgspec.DecodeError:
            answer = f"reading {self._path} failed"
        if isinstance(answer, str):
            log.error("the old rules stay in force: %s", answer)
            return None
        log.info("reloaded %d rules from %s", len(answer.rules), self._path)
        return answer
