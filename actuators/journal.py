"""Leases on disk, written before each change, so that another process can undo it after a crash."""

from pathlib import Path

import msgspec

from ..core.atomic_write import atomic_write
from ..core.identity import TaskId, boot_id


class Lease(msgspec.Struct):
    """One thread's changed CPU mask."""

    action: str
    thread: TaskId
    original: frozenset[int]
    applied: frozenset[int]
    since_ticks: int
    family: list[TaskId]
    """The thread's process, and those born of it since. Their new threads may have inherited the mask."""
    expires: float | None
    """None for a person's setting, which lasts as long as the agent does."""


class Contents(msgspec.Struct):
    boot_id: str
    holder: TaskId
    leases: list[Lease]


class Journal:
    """One job's. It need not survive a reboot, since no lease does, so it is never synced."""

    def __init__(self, folder: Path, job: str) -> None:
        self.path = folder / f"{job}.leases"

    def write(self, holder: TaskId, leases: list[Lease]) -> None:
        if not leases:
            self.path.unlink(missing_ok=True)
            return
        with atomic_write(self.path) as file:
            file.write(msgspec.json.encode(Contents(boot_id(), holder, leases)))

    def read(self) -> Contents | None:
        try:
            return msgspec.json.decode(self.path.read_bytes(), type=Contents)
        except (FileNotFoundError, msgspec.DecodeError):
            return None


def journals(folder: Path) -> list[Journal]:
    return [Journal(folder, path.stem) for path in folder.glob("*.leases")]
