"""The monitor: the child of `trimtab run` that loads the libraries and deals with the agent.

`trimtab run` itself only waits for the command, so that it returns the command's status whatever befalls the
rest: a library that aborts, or the OOM killer. The two exchange lines of JSON on a pair of sockets.
"""

import contextlib
import gc
import json
import os
import signal
import socket
from collections.abc import Callable
from typing import Any

from ...core.syscalls import close_all_but, name_process
from .limits import volunteer_for_oom_killer
from .signals import FORWARDED

Message = dict[str, Any]


class Channel:
    """One end of the connection between `trimtab run` and its monitor."""

    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        self._received = b""
        self.fileno = connection.fileno
        self.close = connection.close
        self.ended = False

    def send(self, **message: Any) -> None:
        with contextlib.suppress(OSError):  # that the other has gone shows on reading
            self._socket.sendall(json.dumps(message).encode() + b"\n", socket.MSG_NOSIGNAL)

    def receive(self) -> list[Message]:
        """Waits for something to come, and gives the messages that are now whole."""
        try:
            data = self._socket.recv(2**16)
        except ConnectionError:
            data = b""
        self.ended = not data
        *lines, self._received = (self._received + data).split(b"\n")
        return [json.loads(line) for line in lines]


def start_monitor(work: Callable[[Channel], None], keep: int | None) -> tuple[int, Channel]:
    """Forks a process that does `work`, in a session of its own, which the terminal's signals pass by.
    It sends `failure` if that raises an exception. The descriptor `keep` stays open in it."""
    ours, theirs = socket.socketpair()
    if pid := os.fork():
        theirs.close()
        return pid, Channel(ours)
    channel = Channel(theirs)
    try:
        os.setsid()
        name_process("trimtab-monitor")
        volunteer_for_oom_killer()
        for number in FORWARDED:
            signal.signal(number, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        ours.close()
        close_all_but(theirs.fileno(), *filter(None, [keep]))
        os.dup2(1, 2)
        # Loading takes CPU time from the job, and a tenth of that would go on collecting no garbage.
        gc.disable()
        work(channel)
    except BaseException as error:
        channel.send(failure=(str(error).strip() or type(error).__name__).splitlines()[-1])
    finally:
        os._exit(0)
