"""System calls that `os` lacks, always or where Python was built for an old C library, as conda's is."""

import ctypes
import os
import struct
from collections.abc import Iterable
from itertools import pairwise

# The same on every architecture.
_SYS_PIDFD_OPEN = 434
_MFD_CLOEXEC = 1
_PR_SET_NAME = 15
_PR_SET_CHILD_SUBREAPER = 36
_SIGSET_BYTES = 128
# struct signalfd_siginfo, of which only the number and the sender's PID are wanted.
_SIGINFO = struct.Struct("I8xI112x")


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    return result


def memfd_create(name: str, *, inherited: bool = False) -> int:
    """A file in memory. If `inherited`, it stays open over an exec."""
    flags = 0 if inherited else _MFD_CLOEXEC
    return _checked(ctypes.CDLL(None, use_errno=True).memfd_create(name.encode(), flags))


def pidfd_open(pid: int) -> int:
    """A descriptor that stands for the process, also after it has ended."""
    return _checked(ctypes.CDLL(None, use_errno=True).syscall(*map(ctypes.c_long, (_SYS_PIDFD_OPEN, pid, 0))))


def signalfd(numbers: Iterable[int]) -> int:
    """A descriptor from which `read_signals` takes these signals, which must be blocked."""
    libc = ctypes.CDLL(None, use_errno=True)
    wanted = ctypes.create_string_buffer(_SIGSET_BYTES)
    for number in numbers:
        libc.sigaddset(wanted, number)
    return _checked(libc.signalfd(-1, wanted, os.O_NONBLOCK | os.O_CLOEXEC))


def read_signals(descriptor: int) -> list[tuple[int, int]]:
    """The pending signals, each with its sender's PID."""
    try:
        return list(_SIGINFO.iter_unpack(os.read(descriptor, 256 * _SIGINFO.size)))
    except BlockingIOError:
        return []


def name_process(name: str) -> None:
    """For ps and top. The kernel keeps 15 bytes."""
    ctypes.CDLL(None).prctl(_PR_SET_NAME, name.encode(), 0, 0, 0)


def become_subreaper() -> None:
    """Orphans among this process's descendants become its children."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def close_all_but(*kept: int) -> None:
    """Closes every other descriptor above stderr."""
    for low, high in pairwise(sorted({2, *kept, os.sysconf("SC_OPEN_MAX")})):
        os.closerange(max(low, 2) + 1, high)
