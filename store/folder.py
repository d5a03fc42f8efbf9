"""The folder of runs, which many hosts may share, with one file for each run."""

import contextlib
import os
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from ..core.errors import UserError
from ..core.naming import choose, no_match
from ..core.records import Job
from .format import SUFFIX
from .reader import Run


def marks(job: Job) -> tuple[str, str]:
    """Of its user and program, and of its whole command."""
    program, command = (zlib.crc32(msgspec.msgpack.encode(part)) for part in (job.program, job.argv))
    return f"-{job.uid}.{program:08x}.", f"{command:08x}-"


def run_path(folder: Path, job: Job) -> Path:
    """Runs are listed in order of time, and found by id, user, program or command, without being opened."""
    return folder / f"{name_at(job.started_unix)}{''.join(marks(job))}{job.key}{SUFFIX}"


def name_at(unix: float) -> str:
    """How the name of a run that started then begins."""
    return f"{datetime.fromtimestamp(unix, UTC):%Y%m%d-%H%M%S.%f}"


class RunFolder:
    """Finds the runs that bear on a job, by their files' names."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def stored(self, path: Path) -> None:
        """Call when a run has begun, ended or been renamed. A folder with no index need not know."""

    def with_id(self, key: str) -> list[Path]:
        """Oldest first."""
        return [self.path / name for name in run_names(self.path) if name.endswith(f"-{key}{SUFFIX}")]

    def kindred(self, job: Job) -> tuple[list[Path], list[Path]]:
        """The other runs of a job's program, and those of its very command. Oldest first."""
        (program, command), own = marks(job), run_path(self.path, job).name
        paths = [self.path / name for name in run_names(self.path) if program in name and name != own]
        return paths, [path for path in paths if program + command in path.name]


def run_names(folder: Path) -> list[str]:
    """Oldest first. Among very many, making a path of each would take most of the time."""
    try:
        return sorted(name for name in os.listdir(folder) if name.endswith(SUFFIX))  # noqa: PTH208
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return []


def run_paths(folder: Path) -> list[Path]:
    """Oldest first."""
    return [folder / name for name in run_names(folder)]


def open_each(paths: Iterable[Path], skipped: Callable[[UserError], None]) -> Iterator[Run]:
    """Each run is closed when the next is asked for. A damaged file hides no other."""
    for path in paths:
        try:
            run = Run(path)
        except UserError as error:
            skipped(error)
            continue
        with run:
            yield run


def id_of(path: Path | str) -> str:
    return os.fspath(path).removesuffix(SUFFIX).rpartition("/")[2].rpartition("-")[2]


def uid_of(name: str) -> int | None:
    match = re.match(r"[\d.]+-[\d.]+-(\d+)\.", name)
    return int(match[1]) if match else None


def siblings(names: Sequence[str], name: str) -> list[str]:
    """With it, the files that other nodes' private agents stored for the same step."""
    if not re.fullmatch(r"s\d+x\d+", key := id_of(name)):
        return [name]
    return [other for other in names if id_of(other) == key and uid_of(other) == uid_of(name)]


def choose_file(folder: Path, names: Sequence[str], name: str) -> str:
    """Which of the folder's files a person means. Raises LookupError if none."""

    def job_at(index: int) -> Job | None:
        with contextlib.suppress(UserError), Run(folder / names[index]) as run:
            return run.job
        return None

    return names[choose(name, [*map(id_of, names)], job_at, "run")]


def find_run(folder: Path, name: str) -> Run:
    """`name` may also be the path of a run's file."""
    if "/" in name or name.endswith(SUFFIX):
        if not Path(name).is_file():
            raise UserError(f"there is no file {name}; check the path, or give a run's id")
        return Run(Path(name))
    try:
        return Run(folder / choose_file(folder, run_names(folder), name))
    except LookupError:
        raise no_match(name, "run", some=bool(run_paths(folder))) from None
