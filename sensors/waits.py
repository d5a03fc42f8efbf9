"""What a sleeping thread waits for, without stopping it. These reads can block, so they belong off the loop.

/proc/PID/task/TID/syscall gives the call and its arguments. It needs the right to trace the process, which
Yama may withhold. Then `wchan`, the kernel function that it sleeps in, gives a rougher answer.
"""

import contextlib
import os
import re
import struct
from collections.abc import Iterable
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

from ..core import clock
from .descriptors import descriptors_of, inode_of, target_of
from .files import read_once
from .handles import Thread
from .mappings import AddressSpace
from .procfs import parse_pid_status
from .sockets import Connection, tcp_connections

MAX_POLLED = 64
# An event loop that will wake sooner than this, with no request known to be outstanding, is only sleeping.
SHORT_TIMEOUT_MS = 2000
# Data that has kept coming for this long after the last request is a stream.
STREAM_MS = 500
# A thread that wants the GIL wakes every 5 ms to ask for it.
GIL_WAKES_A_SECOND = (100, 400)


class Cause(StrEnum):
    """What a thread waits for."""

    STORAGE = "storage"
    NETWORK = "network"
    LOCK = "lock"
    GIL = "gil"
    CHILD = "child"
    TIMER = "timer"
    INPUT = "input"
    """A terminal, a client, a signal: anything that comes from outside the job."""
    CHANNEL = "channel"
    """A pipe or a Unix socket, whose other end may be inside the job or outside."""
    STOPPED = "stopped"
    UNKNOWN = "unknown"


class Wait(NamedTuple):
    """One sleeping thread's wait."""

    cause: Cause
    what: str
    """In words that can follow 'waits for'."""
    endless: bool = False
    """Whether it is known to have no timeout."""
    channels: tuple[str, ...] = ()
    private: bool = False
    """Whether it is a lock that only threads of the same process can release."""
    holder: int | None = None
    """The thread that holds the mutex."""
    requests: int = 0
    """How many are waiting for a reply. None are while a stream comes in."""
    address: int = 0
    """Of the instruction that made the call."""
    stack_pointer: int = 0


def _by_number(**calls: tuple[int, ...]) -> dict[int, str]:
    return {number: kind for kind, numbers in calls.items() for number in numbers}


# From the kernel's syscall_64.tbl and asm-generic/unistd.h. Calls that take the same arguments share a name.
_GENERIC = _by_number(
    read=(63, 65, 207, 212, 243), write=(64, 66, 206, 211, 269), connect=(203,), accept=(202, 242),
    futex=(98,), ppoll=(73,), select=(72,), epoll=(22,), epoll2=(441,), lock_file=(25, 32),
)  # fmt: skip
_CALLS = {
    "x86_64": _by_number(
        read=(0, 19, 45, 47, 299), write=(1, 20, 44, 46, 307), connect=(42,), accept=(43, 288),
        futex=(202,), poll=(7,), ppoll=(271,), select=(23, 270), epoll=(232, 281), epoll2=(441,),
        lock_file=(72, 73),
    ),
    "aarch64": _GENERIC,
    "riscv64": _GENERIC,
}.get(os.uname().machine, {})  # fmt: skip

_TIMER = Wait(Cause.TIMER, "a timer")
_UNKNOWN = Wait(Cause.UNKNOWN, "something that the kernel does not show")
_CLIENT = Wait(Cause.INPUT, "a client")
_GIL = Wait(Cause.GIL, "the GIL")
STORAGE_WAIT = Wait(Cause.STORAGE, "storage")
SIGNAL_WAIT = Wait(Cause.INPUT, "a signal")
_BY_WCHAN = [
    (re.compile(pattern), wait)
    for pattern, wait in (
        ("refrigerator|freezer", Wait(Cause.INPUT, "its cgroup to be thawed")),
        ("nanosleep", _TIMER),
        ("^(do_wait|kernel_wait)", Wait(Cause.CHILD, "a child to end", endless=True)),
        ("sigsuspend|sigtimedwait|pause", SIGNAL_WAIT),
        ("futex", Wait(Cause.LOCK, "a lock or another thread")),
        ("pipe_(read|write|wait)|unix_stream", Wait(Cause.CHANNEL, "a pipe")),
        ("csk_accept", _CLIENT),
        ("sk_wait_data|sk_stream_wait|inet_wait_for_connect", Wait(Cause.NETWORK, "the network", requests=1)),
        ("tty_read|wait_for_partner|fifo_open", Wait(Cause.INPUT, "input")),
    )
]
_PRIVATE_FUTEX = 128
_FUTEX_COMMAND = 127
_FUTEX_WAIT = 0
_POLLED = re.compile(rb"^tfd:\s*(\d+)", re.MULTILINE)


def peek(pid: int, address: int, size: int) -> bytes:
    descriptor = os.open(f"/proc/{pid}/mem", os.O_RDONLY)
    try:
        return os.pread(descriptor, size, address)
    finally:
        os.close(descriptor)


def _signed(word: int) -> int:
    """An `int` argument, from the register that held it."""
    return (word + 2**31) % 2**32 - 2**31


class WaitReader:
    """Reads some threads' waits at one moment. It reads the table of sockets once, if at all."""

    def __init__(self, spaces: dict[int, AddressSpace]) -> None:
        """`spaces` is a cache by PID, which the caller empties of processes that exec or end."""
        self._spaces = spaces
        self.denied = False
        """Whether the right to trace was lacking."""

    @cached_property
    def _connections(self) -> dict[int, Connection]:
        return tcp_connections()

    def space(self, pid: int) -> AddressSpace:
        if pid not in self._spaces:
            self._spaces[pid] = AddressSpace.read(pid)
        return self._spaces[pid]

    def read(self, thread: Thread) -> Wait | None:
        """None if it is running, or has gone. Its state is as the tree last read it."""
        if thread.stat.state == b"D":
            return STORAGE_WAIT
        if thread.stat.state in b"Tt":
            return (
                Wait(Cause.STOPPED, "SIGCONT")
                if thread.stat.state == b"T"
                else Wait(Cause.INPUT, "its debugger")
            )
        pid, tid = thread.process.pid, thread.tid
        folder = f"/proc/{pid}/task/{tid}"
        try:
            with open(f"{folder}/syscall", "rb", buffering=0) as file:  # noqa: PTH123
                words = file.read(256).split()
        except PermissionError:
            self.denied = True
            wait = self._from_wchan(pid, folder, rough=True)
            return _GIL if wait and wait.cause == Cause.LOCK and self._wakes_as_for_gil(thread) else wait
        except OSError:
            return None
        if len(words) < 9:  # running, or in a page fault
            return None
        arguments = [int(word, 16) for word in words[1:]]
        try:
            wait = self._from_call(pid, _CALLS.get(int(words[0])), arguments)
        except (OSError, OverflowError, struct.error):  # it has woken and moved on
            return None
        wait = wait or self._from_wchan(pid, folder, rough=False)
        return wait and wait._replace(address=arguments[-1], stack_pointer=arguments[-2])

    def _wakes_as_for_gil(self, thread: Thread) -> bool:
        status = read_once(f"/proc/{thread.process.pid}/task/{thread.tid}/status") or b""
        (wakes,) = parse_pid_status(status, (b"voluntary_ctxt_switches",))
        age = clock.now() - thread.stat.start_ticks / clock.TICKS_PER_SECOND
        asleep = age - thread.cpu_seconds - thread.wait_seconds
        least, most = GIL_WAKES_A_SECOND
        return least * asleep < wakes < most * asleep and self.space(thread.process.pid).is_python

    def _from_wchan(self, pid: int, folder: str, *, rough: bool) -> Wait | None:
        name = (read_once(f"{folder}/wchan") or b"0").decode()
        if name == "0":
            return None
        for pattern, wait in _BY_WCHAN:
            if pattern.search(name):
                return wait
        if rough and re.search("wait_woken|poll|select", name):
            # It waits on some descriptor. A request that has had no reply is the only sure sign of which.
            with contextlib.suppress(OSError):
                wait = self._on_several(pid, descriptors_of(pid)[:MAX_POLLED], timeout_ms=0)
                return wait if wait.cause == Cause.NETWORK else _UNKNOWN
        return _UNKNOWN

    def _from_call(self, pid: int, call: str | None, arguments: list[int]) -> Wait | None:
        first, second, third, fourth, fifth, *_ = arguments
        match call:
            case "futex":
                return self._on_futex(pid, first, second, endless=not fourth)
            case "read" | "write" | "connect":
                return self._on_one(pid, _signed(first), endless=True, writing=call == "write")
            case "accept":
                return _CLIENT
            case "lock_file":
                return Wait(Cause.INPUT, f"a lock on {target_of(pid, _signed(first))}")
            case "poll" | "ppoll":
                entries = peek(pid, first, 8 * min(second, MAX_POLLED)) if second else b""
                polled = [number for number, _ in struct.iter_unpack("ii", entries) if number >= 0]
                timeout_ms = _signed(third) if call == "poll" else self._timeout_ms(pid, third)
            case "select":
                size = (min(_signed(first), 1024) + 7) // 8
                bits = 0
                for address in filter(None, (second, third)):
                    bits |= int.from_bytes(peek(pid, address, size), "little")
                polled = [number for number in range(8 * size) if bits >> number & 1][:MAX_POLLED]
                timeout_ms = self._timeout_ms(pid, fifth)
            case "epoll" | "epoll2":
                listed = read_once(f"/proc/{pid}/fdinfo/{_signed(first)}") or b""
                polled = list(map(int, _POLLED.findall(listed)))[:MAX_POLLED]
                timeout_ms = _signed(fourth) if call == "epoll" else self._timeout_ms(pid, fourth)
            case _:
                return None
        if len(polled) == 1 and not call.startswith("epoll"):  # a blocking call with a timeout
            return self._on_one(pid, polled[0], endless=timeout_ms < 0)
        return self._on_several(pid, polled, timeout_ms)

    @staticmethod
    def _timeout_ms(pid: int, address: int) -> int:
        """To the second, which is the first word of a timespec and of a timeval."""
        return 1000 * struct.unpack("q", peek(pid, address, 8))[0] if address else -1

    def _on_futex(self, pid: int, address: int, operation: int, *, endless: bool) -> Wait:
        if not endless:
            # A thread that wants the GIL waits for 5 ms at a time.
            if self.space(pid).in_python_data(address):
                return _GIL
            return Wait(Cause.LOCK, "another thread, with a timeout")
        if not operation & _PRIVATE_FUTEX:
            mapping = self.space(pid).at(address)
            if mapping and mapping.permissions.endswith("s") and not mapping.path.endswith("(deleted)"):
                return Wait(Cause.INPUT, f"a lock in {mapping.path}")
        elif operation & _FUTEX_COMMAND == _FUTEX_WAIT:
            # glibc's mutex begins with its state, which is 2 when contended, a count, and its owner.
            state, _, owner = struct.unpack("3i", peek(pid, address, 12))
            if state == 2 and 0 < owner < 2**22:
                return Wait(Cause.LOCK, "a mutex", endless=True, private=True, holder=owner)
        return Wait(Cause.LOCK, "a lock or another thread", True, private=bool(operation & _PRIVATE_FUTEX))

    def _on_one(self, pid: int, descriptor: int, *, endless: bool, writing: bool = False) -> Wait | None:
        target = target_of(pid, descriptor)
        if not target:
            return None
        if target.startswith("socket:") and _is_internet(pid, descriptor):
            connection = self._connections.get(inode_of(target))
            if connection is None or (connection.accepted and not writing):
                return _CLIENT
            streaming = connection.sent_ms_ago > connection.received_ms_ago + STREAM_MS
            return Wait(Cause.NETWORK, connection.peer, requests=0 if streaming or writing else 1)
        if target.startswith(("pipe:", "socket:")):
            return Wait(Cause.CHANNEL, "room in a full pipe" if writing else "a pipe", endless, (target,))
        if "timerfd" in target:
            return _TIMER
        if "pidfd" in target:
            return Wait(Cause.CHILD, "a child to end", endless)
        if "eventfd" in target:
            return Wait(Cause.LOCK, "a lock or another thread", endless)
        return Wait(Cause.INPUT, "the terminal" if target.startswith(("/dev/pts", "/dev/tty")) else target)

    def _on_several(self, pid: int, polled: Iterable[int], timeout_ms: int) -> Wait:
        """The wait of an event loop, which is for whichever comes first."""
        waits, requests = [], []
        for descriptor in polled:
            wait = self._on_one(pid, descriptor, endless=timeout_ms < 0)
            if wait and wait.cause == Cause.NETWORK:
                connection = self._connections.get(inode_of(target_of(pid, descriptor) or "[0]"))
                if connection and _expects_reply(connection, timeout_ms):
                    requests.append(wait)
                wait = Wait(Cause.INPUT, wait.what)
            waits += filter(None, [wait])
        if requests:
            return requests[0]._replace(requests=len(requests))
        if timeout_ms >= 0 or _TIMER in waits:
            return _TIMER
        outside = next((wait for wait in waits if wait.cause == Cause.INPUT), None)
        if outside or not waits:
            return outside or SIGNAL_WAIT
        channels = tuple(channel for wait in waits for channel in wait.channels)
        return Wait(Cause.CHANNEL, "a pipe", True, channels) if channels else waits[0]


def _is_internet(pid: int, descriptor: int) -> bool:
    return not os.getxattr(f"/proc/{pid}/fd/{descriptor}", "system.sockprotoname").startswith(b"UNIX")


def _expects_reply(connection: Connection, timeout_ms: int) -> bool:
    """The times count in the kernel's ticks, so a reply and the next request are often equally old."""
    if connection.sent_ms_ago != connection.received_ms_ago:
        return connection.sent_ms_ago < connection.received_ms_ago
    return not 0 <= timeout_ms < SHORT_TIMEOUT_MS
