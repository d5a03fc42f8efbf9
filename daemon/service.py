"""What both services owe the system: heeding signals, and telling systemd how they are (sd_notify(3))."""

import contextlib
import math
import os
import signal
import socket
from collections.abc import Sequence

# For systemd to make room, when many pages are stored at once.
SEND_SECONDS = 0.1


def stop_descriptor(*, service: bool = False) -> int:
    """A descriptor that becomes readable on SIGTERM, SIGINT or SIGHUP."""
    readable, writable = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(writable, warn_on_full_buffer=False)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        if service or number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, lambda *_: None)
    return readable


def only_hung_up(descriptor: int) -> bool:
    """Whether a readable descriptor of signals holds none but SIGHUP, which has a service reload."""
    return set(os.read(descriptor, 4096)) == {signal.SIGHUP}


class Notifier:
    """Tells systemd that the service is ready and alive."""

    def __init__(self, *, service: bool) -> None:
        self._address = os.environ.get("NOTIFY_SOCKET", "") if service else ""
        microseconds = os.environ.get("WATCHDOG_USEC", "") if self._address else ""
        self._seconds = int(microseconds) / 4e6 if microseconds.isdecimal() else math.inf
        self.next_due = 0.0

    @property
    def heard(self) -> bool:
        return bool(self._address)

    def say(self, state: str, descriptors: Sequence[int] = ()) -> None:
        if self._address:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as line, contextlib.suppress(OSError):
                line.settimeout(SEND_SECONDS)
                line.connect("\0" + self._address[1:] if self._address[0] == "@" else self._address)
                socket.send_fds(line, [state.encode()], descriptors)

    def tick(self, now: float) -> None:
        """Call from the main loop, so that the watchdog notices when that hangs."""
        if now >= self.next_due:
            self.next_due = now + self._seconds
            self.say("WATCHDOG=1")
