"""What a process holds open, from /proc/PID/fd. These reads can block, so they belong off the loop."""

import contextlib
import os
import stat
from collections.abc import Iterable, Iterator

from .sockets import unix_peer

MAX_DESCRIPTORS = 1024


def target_of(pid: int, descriptor: int) -> str:
    """A path, 'pipe:[INODE]', 'socket:[INODE]' or 'anon_inode:KIND'; empty if it has been closed."""
    try:
        return os.readlink(f"/proc/{pid}/fd/{descriptor}")  # noqa: PTH115
    except OSError:
        return ""


def inode_of(target: str) -> int:
    return int(target.partition("[")[2].rstrip("]"))


def descriptors_of(pid: int) -> list[int]:
    try:
        return sorted(map(int, os.listdir(f"/proc/{pid}/fd")))[:MAX_DESCRIPTORS]  # noqa: PTH208
    except OSError:
        return []


def open_files(pid: int, descriptors: Iterable[int]) -> Iterator[tuple[str, int]]:
    """The path and size of those that are regular files."""
    for descriptor in descriptors:
        path = target_of(pid, descriptor)
        if path.startswith("/") and not path.startswith(("/proc/", "/sys/", "/dev/", "/memfd:")):
            with contextlib.suppress(OSError):
                status = os.stat(f"/proc/{pid}/fd/{descriptor}")  # noqa: PTH116
                if stat.S_ISREG(status.st_mode):
                    yield path, status.st_size


def channels_within(pids: Iterable[int]) -> set[str]:
    """The pipes and Unix sockets of which these processes hold both ends."""
    readers, writers, sockets = set[str](), set[str](), set[int]()
    for pid in pids:
        for descriptor in descriptors_of(pid):
            target = target_of(pid, descriptor)
            if target.startswith("socket:"):
                sockets.add(inode_of(target))
            elif target.startswith("pipe:"):
                with contextlib.suppress(OSError):
                    # The link's own mode says how the descriptor was opened.
                    writes = os.lstat(f"/proc/{pid}/fd/{descriptor}").st_mode & stat.S_IWUSR
                    (writers if writes else readers).add(target)
    return (readers & writers) | {f"socket:[{inode}]" for inode in sockets if unix_peer(inode) in sockets}
