"""An experiment as one file, with its results and the sources that it needs, to be done again elsewhere."""

import shutil
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from ..core.errors import UserError
from .commands import commands_of
from .designs import plan
from .results import HEAD, Experiment

MAX_BYTES = 2 * 2**30
MAX_MEMBERS = 250_000
SOURCE = "source"


def _sources(experiment: Experiment) -> Iterator[Path]:
    """Those that `files` lists, and those in its folder that a command names."""
    spec, source = experiment.spec, experiment.source
    for pattern in spec.files:
        if (
            Path(pattern).is_absolute()
            or ".." in Path(pattern).parts
            or not (found := list(source.glob(pattern)))
        ):
            raise UserError(
                f"'{pattern}' in 'files' matches nothing inside {source}; mend it, and run the"
                f" experiment again"
            )
        yield from (path for top in found for path in (top, *top.rglob("*")))
    for trial in (trial for trial in plan(spec) if trial.block == 1):
        commands = commands_of(spec, trial, Path("/"))
        words = [word for command in (*commands.build, commands.run, commands.check) for word in command]
        words += ["Makefile"] * ("make" in words)
        yield from (
            source / word
            for word in words
            if len(word) < 250 and ".." not in word and not word.startswith("/")
        )


def pack(experiment: Experiment, file: BinaryIO) -> list[str]:
    """Gives the names of the sources."""
    sources = sorted(path for path in set(_sources(experiment)) if path.is_file())
    if sum(path.stat().st_size for path in sources) > MAX_BYTES:
        raise UserError(
            f"the sources are larger than the limit of {MAX_BYTES >> 30} GiB; list fewer in 'files'"
        )
    with tarfile.open(fileobj=file, mode="w:gz", dereference=True) as archive:
        for path in (experiment.folder / HEAD, *experiment.folder.glob("results/[0-9]*.json")):
            archive.add(path, path.relative_to(experiment.folder))
        for path in sources:
            archive.add(path, SOURCE / path.relative_to(experiment.source))
    return [str(path.relative_to(experiment.source)) for path in sources]


def unpack(path: Path, folder: Path) -> Experiment:
    size = 0
    try:
        with tarfile.open(path) as archive:
            for count, member in enumerate(archive):
                if (size := size + member.size) > 2 * MAX_BYTES or count > MAX_MEMBERS:
                    raise UserError(f"{path} unpacks to more than the limit; check that it is the right file")
                # Only plain files, and only inside the folder. Python 3.11.2 has no filter for that.
                target = folder / member.name
                if (
                    member.isfile()
                    and target.resolve().is_relative_to(folder.resolve())
                    and (file := archive.extractfile(member))
                ):
                    target.parent.mkdir(parents=True, exist_ok=True)
                    with target.open("wb") as copy:
                        shutil.copyfileobj(file, copy)
                    target.chmod(0o755 if member.mode & 0o100 else 0o644)
    except (tarfile.TarError, EOFError) as error:
        raise UserError(
            f"{path} is no whole pack ({' '.join(str(error).split())[:80]}); make it with `trimtab"
            f" experiment pack`"
        ) from None
    if not (folder / HEAD).exists():
        raise UserError(f"{path} holds no experiment; make it with `trimtab experiment pack`")
    (folder / SOURCE).mkdir(exist_ok=True)
    experiment = Experiment(folder)
    experiment.source = folder / SOURCE
    return experiment
