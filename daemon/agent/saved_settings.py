"""What people have set on the schedulers' jobs, kept in the runtime folder for the agent after this one."""

import contextlib
from pathlib import Path

import msgspec
from msgspec.structs import replace

from ...actuators.catalogue import SETTINGS
from ...core.atomic_write import atomic_write
from ...core.messages import Command
from .commands import KNOBS

MAX_COMMANDS = 1000
# These do something once, and set nothing.
_ONE_OFF = ("note", "accept")


class _Saved(msgspec.Struct):
    """One job's file."""

    cgroup: str
    inode: int
    """A job that is requeued has the same id and path, but a new cgroup."""
    commands: list[Command] = []
    """Each sets one knob or undoes some ranks, in the order given."""

    @property
    def current(self) -> bool:
        try:
            return Path(self.cgroup).stat().st_ino == self.inode
        except OSError:
            return False


def _steers(command: Command) -> bool:
    """Whether `undo` takes it back. It leaves the rules' switch, intervals and sensors as they are."""
    return all(knob.lower() in SETTINGS or knob.lower() not in KNOBS for knob in command.knobs)


class SavedSettings:
    """The commands that would bring each job back to where people have put it."""

    def __init__(self, runtime: Path) -> None:
        self._runtime, self._jobs = runtime, dict[str, _Saved]()
        for path in runtime.glob("*.settings"):
            with contextlib.suppress(OSError, msgspec.DecodeError):
                if (saved := msgspec.json.decode(path.read_bytes(), type=_Saved)).current:
                    self._jobs[path.stem] = saved
            if path.stem not in self._jobs:
                path.unlink(missing_ok=True)

    def commands(self, key: str) -> list[Command]:
        saved = self._jobs.get(key)
        return list(saved.commands) if saved and saved.current else []

    def add(self, command: Command, cgroup: Path) -> None:
        """Call with each command that is carried out."""
        kept = self.commands(command.job)
        if command.undo:
            kept = [old for old in kept if not _steers(old) or (command.ranks and old.ranks != command.ranks)]
            kept += [command] if command.ranks and kept else []
        for knob, value in command.knobs.items():
            if knob.lower() not in _ONE_OFF:
                kept = [old for old in kept if knob not in old.knobs or command.ranks not in ([], old.ranks)]
                kept.append(replace(command, knobs={knob: value}, ticket=0))
        with contextlib.suppress(OSError):
            self._jobs[command.job] = saved = _Saved(str(cgroup), cgroup.stat().st_ino, kept[-MAX_COMMANDS:])
            with atomic_write(self._runtime / f"{command.job}.settings", mode=0o600) as file:
                file.write(msgspec.json.encode(saved))

    def forget(self, key: str) -> None:
        if self._jobs.pop(key, None):
            (self._runtime / f"{key}.settings").unlink(missing_ok=True)
