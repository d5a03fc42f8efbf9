"""Reads the service's settings, rules and key again when they change, or on SIGHUP.

Another process parses them, so the agent neither waits nor loads the parsers.
"""

import logging
import os
import subprocess
from pathlib import Path

import msgspec

from ...core.syscalls import memfd_create
from .spec import AgentSpec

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
    """Reads the settings again, off the loop."""

    def __init__(self, spec: AgentSpec) -> None:
        self.next_due = 0.0
        self._command, self._stamps = spec.reread, spec.files
        self.secret = spec.secret
        """The node's key, as last read."""
        self._asked = False
        self._parser: tuple[subprocess.Popen[bytes], int, float] | None = None
        """With the descriptor that it writes to, and its deadline."""

    def ask(self) -> None:
        self._asked, self.next_due = True, 0.0

    def poll(self, now: float) -> AgentSpec | None:
        if now < self.next_due:
            return None
        spec = self._collect(now, *self._parser) if self._parser else None
        stamps = {name: stamp_of(Path(name)) for name in self._stamps}
        if not self._parser and (stamps != self._stamps or self._asked):
            self._stamps, self._asked = stamps, False
            self._start(now)
        self.next_due = now + POLL_SECONDS if self._parser else int(now) + CHECK_SECONDS
        return spec

    def _start(self, now: float) -> None:
        output = memfd_create("trimtab-rules")
        try:
            process = subprocess.Popen(self._command, stdin=subprocess.DEVNULL, stdout=output)
        except OSError as error:
            os.close(output)
            log.error(
                "the old rules and settings stay in force: cannot read the new ones (%s)", error.strerror
            )
        else:
            self._parser = process, output, now + MAX_PARSE_SECONDS

    def _collect(
        self, now: float, process: subprocess.Popen[bytes], output: int, deadline: float
    ) -> AgentSpec | None:
        if process.poll() is None:
            if now > deadline:
                process.kill()
            return None
        self._parser, data = None, os.pread(output, os.fstat(output).st_size, 0)
        os.close(output)
        try:
            answer = msgspec.msgpack.decode(data, type=AgentSpec | str)
        except msgspec.DecodeError:
            answer = "reading them failed"
        if isinstance(answer, str):
            log.error("the old rules and settings stay in force: %s", answer)
            return None
        self._stamps, self.secret = answer.files, answer.secret or self.secret
        log.info("reloaded its settings, and %d rules", len(answer.rules.rules))
        return answer
