"""Undo records on disk, written before each change, so that another process can undo it after a crash."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from ..core.atomic_write import atomic_write
from ..core.identity import TaskId, boot_id, identify


class JournalEntry(NamedTuple):
    """How to undo one change."""

    actuator: str
    undo: msgspec.Struct


class _Contents(msgspec.Struct):
    """A journal's file: who holds it, and what they have changed."""

    boot_id: str
    holder: TaskId
    leases: list[dict[str, Any]]
    """Each is an undo record with its 'actuator', or without one, a pin's."""
    pid_namespace: int | None = None


def _pid_namespace() -> int:
    return Path("/proc/self/ns/pid").stat().st_ino


class Journal:
    """One job's. It need not survive a reboot, since no change does, so it is never synced."""

    def __init__(self, folder: Path, job: str, holder: TaskId | None = None) -> None:
        self.path = folder / f"{job}.leases"
        self._holder = holder or identify(os.getpid())

    def write(self, entries: Sequence[JournalEntry]) -> None:
        if not entries:
            self.path.unlink(missing_ok=True)
            return
        leases = [{"actuator": entry.actuator, **msgspec.to_builtins(entry.undo)} for entry in entries]
        with atomic_write(self.path) as file:
            file.write(msgspec.json.encode(_Contents(boot_id(), self._holder, leases, _pid_namespace())))


def _read(path: Path) -> _Contents | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=_Contents)
    except (FileNotFoundError, msgspec.DecodeError):
        return None


def read_entries(path: Path) -> list[JournalEntry]:
    """Those of actuators that this release has."""
    from .catalogue import ACTUATORS  # it loads NumPy, which `run` needs only after a crash

    contents, entries = _read(path), []
    for lease in contents.leases if contents else ():
        name = lease.get("actuator", "pin")
        if name in ACTUATORS and (kind := ACTUATORS[name].undo_type):
            entries.append(JournalEntry(name, msgspec.convert(lease, kind)))
    return entries


class Recovery(NamedTuple):
    """How many changes were found in abandoned journals, and what went wrong in undoing them."""

    changes: int
    failures: list[str]

    def __str__(self) -> str:
        if self.failures:
            return f"could not undo all of {self.changes} leases ({self.failures[0]})"
        return f"undid {self.changes} leases"


def recover(folder: Path, job: str | None = None) -> Recovery:
    """Undoes the changes of agents that have died, and those of `job` whoever holds them."""
    entries: list[JournalEntry] = []
    abandoned = []
    for path in folder.glob("*.leases"):
        contents = _read(path)
        if contents and contents.boot_id == boot_id():
            # Another namespace's process ids mean nothing here, so its holder would seem dead.
            foreign = contents.pid_namespace not in (None, _pid_namespace())
            if foreign or (path.stem != job and contents.holder.alive()):
                continue
            entries += read_entries(path)
        abandoned.append(path)
    failures = _undo(entries) if entries else []
    for path in abandoned:
        path.unlink(missing_ok=True)
    return Recovery(len(entries), failures)


def _undo(entries: Sequence[JournalEntry]) -> list[str]:
    from .catalogue import ACTUATORS

    failures = []
    for name in dict.fromkeys(entry.actuator for entry in entries):
        try:
            failures += ACTUATORS[name].undo([entry.undo for entry in entries if entry.actuator == name])
        except Exception as error:
            failures.append(f"{name} could not be undone ({error!r})")
    return failures
