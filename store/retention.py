"""Removes old runs."""

import contextlib
from collections.abc import Collection
from pathlib import Path

from .folder import run_paths
from .locking import journal_of


def expire(
    folder: Path, now_unix: float, seconds: float | None, size: float | None, spare: Collection[Path]
) -> int:
    """Those last written longer ago than `seconds`, and then the oldest until all fit in `size` bytes."""
    files = []
    for path in run_paths(folder):
        with contextlib.suppress(OSError):
            files.append(((found := path.stat()).st_mtime, found.st_size, path))
    total, removed = sum(length for _, length, _ in files), 0
    for written, length, path in sorted(files):
        if path not in spare and ((seconds and now_unix - written > seconds) or (size and total > size)):
            with contextlib.suppress(OSError):
                path.unlink()
                journal_of(path).unlink(missing_ok=True)
                total, removed = total - length, removed + 1
    return removed
