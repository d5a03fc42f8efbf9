"""The folder of runs, which many hosts may share: there is no index, only one file for each run."""

import contextlib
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


def _marks(job: Job) -> tuple[str, str]:
    """Of its user and program, and of its whole command."""
    program, command = (zlib.crc32(msgspec.msgpack.encode(part)) for part in (job.program, job.argv))
    return f"-{job.uid}.{program:08x}.", f"{command:08x}-"


def run_path(folder: Path, job: Job) -> Path:
    """Runs are listed in order of time, and found by id, user, program or command, without being opened."""
    started = datetime.fromtimestamp(job.started_unix, UTC)
    return folder / f"{started:%Y%m%d-%H%M%S.%f}{''.join(_marks(job))}{job.key}{SUFFIX}"


def kindred_paths(folder: Path, job: Job) -> tuple[list[Path], list[Path]]:
    """The other runs of a job's program, and those of its very command. Oldest first."""
    (program, command), own = _marks(job), run_path(folder, job).name
    names = sorted(path.name for path in folder.glob(f"*{program}*{SUFFIX}") if path.name != own)
    return [folder / name for name in names], [folder / name for name in names if program + command in name]


def run_paths(folder: Path) -> list[Path]:
    """Oldest first."""
    return sorted(folder.glob(f"*{SUFFIX}"))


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


def id_of(path: Path) -> str:
    return path.stem.rpartition("-")[2]


def uid_of(path: Path) -> int | None:
    match = re.match(r"[\d.]+-[\d.]+-(\d+)\.", path.name)
    return int(match[1]) if match else None


def siblings(paths: Sequence[Path], path: Path) -> list[Path]:
    """With it, the files that other nodes' private agents stored for the same step."""
    if not re.fullmatch(r"s\d+x\d+", key := id_of(path)):
        return [path]
    return [other for other in paths if (id_of(other), uid_of(other)) == (key, uid_of(path))]


def choose_path(paths: Sequence[Path], name: str) -> Path:
    def job_at(index: int) -> Job | None:
        with contextlib.suppress(UserError), Run(paths[index]) as run:
            return run.job
        return None

    return paths[choose(name, [*map(id_of, paths)], job_at, "run")]


def find_run(folder: Path, name: str) -> Run:
    """`name` may also be the path of a run's file."""
    if "/" in name or name.endswith(SUFFIX):
        if not Path(name).is_file():
            raise UserError(f"there is no file {name}; check the path, or give a run's id")
        return Run(Path(name))
    try:
        return Run(choose_path(run_paths(folder), name))
    except LookupError:
        raise no_match(name, "run", some=bool(run_paths(folder))) from None
