"""A real interactive shell on a real pseudo-terminal."""

import os
import pty
import re
import select
import time

from support import need

PROMPT = "ready> "
CTRL_C = "\x03"
CTRL_Z = "\x1a"


class Terminal:
    def __init__(self, spawn, shell="bash"):
        need(shell)
        self._keyboard, terminal = pty.openpty()
        options = ["--norc", "--noediting", "-b"] if shell == "bash" else []
        self.shell = spawn(
            [shell, *options, "-i"],
            env=os.environ | {"PS1": PROMPT, "TERM": "dumb", "HISTFILE": ""},
            preexec_fn=lambda: os.close(os.open(os.ttyname(0), os.O_RDWR)),
            **dict.fromkeys(("stdin", "stdout", "stderr"), terminal),
        )
        os.close(terminal)
        self._unread = ""
        self.expect(PROMPT)

    def type(self, text):
        os.write(self._keyboard, text.encode())

    def expect(self, pattern, seconds=60):
        """Reads up to the first match, and gives it."""
        deadline = time.monotonic() + seconds
        while not (match := re.search(pattern, self._unread)):
            assert select.select([self._keyboard], [], [], max(deadline - time.monotonic(), 0))[0], (
                f"no {pattern!r} in {self._unread!r}"
            )
            self._unread += os.read(self._keyboard, 4096).decode(errors="replace")
        self._unread = self._unread[match.end() :]
        return match

    def status(self):
        """Of the last command, once the shell has the terminal again."""
        self.expect(PROMPT)
        self.type("echo status=$?\n")
        status = int(self.expect(r"status=(\d+)\r")[1])
        self.expect(PROMPT)
        return status

    @property
    def foreground(self):
        return os.tcgetpgrp(self._keyboard)

    def close(self):
        os.close(self._keyboard)
