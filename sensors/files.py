"""Kernel files held open, since opening one costs several times more than reading it."""

import os
from pathlib import Path


class KernelFiles:
    """Reads whole files by name under one folder. One that is absent or denied reads as None."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._descriptors: dict[str, int] = {}

    def read(self, name: str) -> bytes | None:
        try:
            if name not in self._descriptors:
                self._descriptors[name] = os.open(self.root / name, os.O_RDONLY)
            return read_to_end(self._descriptors[name])
        except OSError:
            # It may come back as another file, as when a CPU goes offline and online.
            if name in self._descriptors:
                os.close(self._descriptors.pop(name))
            return None

    def close(self) -> None:
        while self._descriptors:
            os.close(self._descriptors.popitem()[1])


def read_to_end(descriptor: int) -> bytes:
    # A short read is not the end: files such as vmstat come a page at a time.
    data = b""
    while part := os.pread(descriptor, 65536, len(data)):
        data += part
    return data


def read_once(path: str) -> bytes | None:
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            return read_to_end(descriptor)
        finally:
            os.close(descriptor)
    except OSError:
        return None
