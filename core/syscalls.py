"""System calls that `os` lacks where Python was built for an old C library, as conda's is."""

import ctypes
import os

# The same on every architecture that has had it since it came, in Linux 5.3.
_SYS_PIDFD_OPEN = 434
_MFD_CLOEXEC = 1


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    return result


def memfd_create(name: str, *, inherited: bool = False) -> int:
    """A file in memory. If `inherited`, it stays open over an exec."""
    flags = 0 if inherited else _MFD_CLOEXEC
    return _checked(ctypes.CDLL(None, use_errno=True).memfd_create(name.encode(), flags))


def pidfd_open(pid: int) -> int:
    """A descriptor that becomes readable when the process ends."""
    return _checked(ctypes.CDLL(None, use_errno=True).syscall(*map(ctypes.c_long, (_SYS_PIDFD_OPEN, pid, 0))))
