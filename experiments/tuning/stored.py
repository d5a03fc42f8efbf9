"""What `tune` found, kept for `run --tuned`. Every `run` loads this, so it loads little.

tuned/COMMAND/MACHINE.json    One Tuned. Both names are digests.
tuned/COMMAND/MACHINE.times   A line for each later run that succeeded: 'tuned' or 'plain', and its seconds.
"""

import contextlib
import hashlib
import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, Self

import msgspec

from ...core import paths
from ...core.atomic_write import atomic_write
from ...core.cpulist import parse_cpulist
from ...core.errors import UserError
from ...core.programs import program_of
from ...core.text import counted

FORMAT_VERSION = 1
LIST_VARIABLES = frozenset({"LD_PRELOAD", "GLIBC_TUNABLES"})
"""Those whose entries are parted by colons."""
_RECENT_BYTES = 400
Goal = Literal["time", "energy"]


class Machine(msgspec.Struct, frozen=True):
    """What must be the same for a result to hold."""

    processor: str
    cpus: int
    quota: str = ""

    @classmethod
    def of(cls, facts: Mapping[str, str]) -> Self:
        return cls(facts["processor"], len(parse_cpulist(facts["cpus"])), facts.get("cpu_quota", ""))

    def words(self) -> str:
        quota = f" under a quota of {self.quota}" if self.quota else ""
        return f"{counted(self.cpus, 'CPU')}{quota} ({self.processor})"


class Tuned(msgspec.Struct, kw_only=True):
    """The fastest way that was found to start one command on one kind of machine."""

    format: int = FORMAT_VERSION
    command: list[str]
    machine: Machine
    experiment: str
    tuned_unix: float
    won: bool
    set: dict[str, str]
    unset: list[str]
    argv: list[str]
    before: dict[str, str]
    """What the variables in `set` and `unset` were in the baseline."""
    threads: bool
    """Whether it changes a number of threads or ranks."""
    speedup: float
    low: float
    high: float
    baseline_seconds: float
    seconds: float
    answer: Literal["same", "rounding", "unchecked"]
    goal: Goal = "time"
    """What `speedup` is a ratio of."""
    baseline_joules: float | None = None
    joules: float | None = None

    @property
    def goal_adjective(self) -> str:
        return "energy-efficient" if self.goal == "energy" else "fast"

    def gain_words(self) -> str:
        interval = f"95% interval {self.low:.2f} to {self.high:.2f}"
        return f"{self.speedup:.2f}× as {self.goal_adjective} ({interval})"


def digest(*words: str) -> str:
    return hashlib.sha256(b"\0".join(map(os.fsencode, words))).hexdigest()[:16]


def program_files(argv: Sequence[str]) -> list[str]:
    """The executable, and the script or program behind it: `python train.py` is another command elsewhere."""
    program = program_of(argv)
    own = [word for word in argv[1:] if word.rpartition("/")[2] == program and os.access(word, os.F_OK)]
    return [str(Path(word).absolute()) for word in (shutil.which(argv[0]) or argv[0], *own[:1])]


class Results:
    """Those of one command."""

    def __init__(self, argv: Sequence[str]) -> None:
        self._folder = paths.state_folder() / "tuned" / digest(*program_files(argv), "", *argv)

    def exist(self) -> bool:
        return os.access(self._folder, os.F_OK)

    def _path(self, machine: Machine, suffix: str) -> Path:
        return self._folder / f"{digest(machine.processor, str(machine.cpus), machine.quota)}{suffix}"

    def save(self, tuned: Tuned) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        with atomic_write(self._path(tuned.machine, ".json")) as file:
            file.write(msgspec.json.format(msgspec.json.encode(tuned)))
        self._path(tuned.machine, ".times").unlink(missing_ok=True)

    def on(self, machine: Machine) -> Tuned | None:
        path = self._path(machine, ".json")
        return read_tuned(path) if path.exists() else None

    def machines(self) -> list[Machine]:
        return [read_tuned(path).machine for path in sorted(self._folder.glob("*.json"))]

    def add_time(self, machine: Machine, kind: Literal["tuned", "plain"], seconds: float) -> None:
        with self._path(machine, ".times").open("a") as file:
            file.write(f"{kind} {seconds:.3f}\n")

    def recent_times(self, machine: Machine, kind: Literal["tuned", "plain"]) -> list[float]:
        """Among the last few dozen runs, oldest first."""
        found = []
        with contextlib.suppress(FileNotFoundError), self._path(machine, ".times").open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - _RECENT_BYTES, 0))
            for line in file:
                own, _, seconds = line.decode(errors="replace").partition(" ")
                with contextlib.suppress(ValueError):
                    found += [float(seconds)] if own == kind else []
        return found


def read_tuned(path: Path) -> Tuned:
    try:
        data = path.read_bytes()
        version = msgspec.json.decode(data, type=dict).get("format")
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise UserError(f"{path} has format {version}, from a newer trimtab; upgrade to use it")
        return msgspec.json.decode(data, type=Tuned)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is damaged ({error}); run `trimtab tune` again") from None
