"""The folder of runs, which many hosts may share: there is no index, only one file for each run."""

import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from ..core.errors import UserError
from ..core.records import Job
from .format import SUFFIX
from .reader import Run

# A scheduler's id that is only a label is looked for in this many of the latest runs.
MAX_OPENED = 10000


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


def open_each(paths: Sequence[Path], skipped: Callable[[UserError], None]) -> Iterator[Run]:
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


def choose(name: str, ids: Sequence[str], batch_ids: Callable[[], Sequence[str | None]], noun: str) -> int:
    """Which of some runs or jobs, oldest first, is meant by an id, a prefix, a scheduler's id or 'last'.

    Raises LookupError if none is.
    """
    if name == "last":
        matches = [*range(len(ids))][-1:]
    elif name[:1].isdecimal():
        # Ids begin with a letter, so a number can only be a scheduler's. Of its runs, take the last.
        matches = [i for i, key in enumerate(ids) if key[1:] == name and key[0] > "f"][-1:]
        matches = matches or [i for i, batch_id in enumerate(batch_ids()) if batch_id == name][-1:]
    else:
        matches = [i for i, key in enumerate(ids) if key == name.lower()][-1:]
        matches = matches or [i for i, key in enumerate(ids) if name and key.startswith(name.lower())]
    if len(distinct := list(dict.fromkeys(ids[i] for i in matches))) > 1:
        examples = " and ".join(distinct[:2])
        raise UserError(f"'{name}' fits {len(distinct)} {noun}s, such as {examples}; give more of the id")
    return matches[-1]


def no_match(name: str, noun: str, *, some: bool) -> UserError:
    remedy = f"`trimtab {noun}s` lists yours" if some else "there are none; start one with `trimtab run`"
    return UserError(f"no {noun} matches '{name}'; {remedy}")


def choose_job(name: str, jobs: Sequence[Job]) -> int:
    try:
        return choose(name, [job.key for job in jobs], lambda: [job.batch_job_id for job in jobs], "job")
    except LookupError:
        raise no_match(name, "job", some=bool(jobs)) from None


def choose_path(paths: Sequence[Path], name: str) -> Path:
    def batch_ids() -> list[str | None]:
        found = {run.path: run.job.batch_job_id for run in open_each(paths[-MAX_OPENED:], lambda _: None)}
        return [found.get(path) for path in paths]

    return paths[choose(name, [*map(id_of, paths)], batch_ids, "run")]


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
