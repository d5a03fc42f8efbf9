"""The folder of runs, which many hosts may share: there is no index, only one file for each run."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from ..core.errors import UserError
from ..core.records import Job
from .format import SUFFIX
from .reader import Run


def _marks(job: Job) -> tuple[str, str]:
    """Of its program, and of its whole command."""
    program, command = (zlib.crc32(msgspec.msgpack.encode(part)) for part in (job.program, job.argv))
    return f"-{program:08x}.", f"{command:08x}-"


def run_path(folder: Path, job: Job) -> Path:
    """Runs are listed in order of time, and found by id, program or command, without being opened."""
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


def choose(name: str, ids: Sequence[str], slurm_ids: Callable[[], Sequence[str | None]], noun: str) -> int:
    """Which of some runs or jobs, oldest first, is meant by an id, a prefix, a Slurm job id or 'last'."""
    if name == "last" and ids:
        return len(ids) - 1
    # Ids begin with a letter, so a number can only be Slurm's. Of a Slurm job's runs, take the last.
    if name.isdecimal():
        matches = [i for i, slurm_id in enumerate(slurm_ids()) if slurm_id == name][-1:]
    else:
        matches = [i for i, known in enumerate(ids) if name and known.startswith(name.lower())]
    if len(matches) > 1:
        examples = " and ".join(ids[i] for i in matches[:2])
        raise UserError(f"'{name}' fits {len(matches)} {noun}s, such as {examples}; give more of the id")
    if not matches:
        remedy = f"`trimtab {noun}s` lists them" if ids else "there are none; start one with `trimtab run`"
        raise UserError(f"no {noun} matches '{name}'; {remedy}")
    return matches[0]


def choose_job(name: str, jobs: Sequence[Job]) -> int:
    return choose(name, [job.key for job in jobs], lambda: [job.slurm_job_id for job in jobs], "job")


def find_run(folder: Path, name: str) -> Run:
    """`name` may also be the path of a run's file."""
    if "/" in name or name.endswith(SUFFIX):
        if not Path(name).is_file():
            raise UserError(f"there is no file {name}; check the path, or give a run's id")
        return Run(Path(name))
    paths = run_paths(folder)

    def slurm_ids() -> list[str | None]:
        found = {run.path: run.job.slurm_job_id for run in open_each(paths, lambda _: None)}
        return [found.get(path) for path in paths]

    return Run(paths[choose(name, [path.stem.rpartition("-")[2] for path in paths], slurm_ids, "run")])
