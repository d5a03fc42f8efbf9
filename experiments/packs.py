"""An experiment as one file, with its results and the sources that it needs, to be done again elsewhere."""

import contextlib
import gzip
import re
import shutil
import tarfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import msgspec

from ..core.errors import UserError
from .commands import commands_of
from .designs import plan
from .loader import NAME_PATTERN
from .results import HEAD, Experiment, Result
from .spec import BUILT_IN, TIME, level_problem, placeholders

MAX_BYTES = 2 * 2**30
MAX_MEMBERS = 250_000
MAX_PADDING_BYTES = 2**22
SOURCE = "source"
_CLASHES = (FileExistsError, IsADirectoryError, NotADirectoryError)


def _sources(experiment: Experiment) -> Iterator[Path]:
    """Those that `files` lists, and those in its folder that a command names."""
    spec, source = experiment.spec, experiment.source
    for pattern in spec.files:
        found = []
        if not Path(pattern).is_absolute() and ".." not in Path(pattern).parts:
            with contextlib.suppress(ValueError, IndexError):  # an empty pattern, or '**' inside a name
                found = list(source.glob(pattern))
        if not found:
            raise UserError(
                f"'{pattern}' in 'files' matches nothing inside {source}; mend it, and run the"
                f" experiment again"
            )
        yield from (path for top in found for path in (top, *top.rglob("*")))
    for trial in (trial for trial in plan(spec) if trial.block == 1 or spec.design == "adaptive"):
        commands = commands_of(spec, trial, Path("/"))
        words = [word for command in (*commands.build, commands.run, commands.check) for word in command]
        if "make" in words:
            words.append("Makefile")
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


def _problems(experiment: Experiment) -> Iterator[str | None]:
    """A pack comes from elsewhere, so nothing says that its parts agree."""
    spec = experiment.spec
    if not re.fullmatch(NAME_PATTERN, spec.name):
        yield f"'{spec.name[:80]}' cannot name an experiment"
    yield spec.design_problem()
    yield from (level_problem(name, factor.levels, spec.methods) for name, factor in spec.factors.items())
    used = {name for word in (spec.check.command if spec.check else ()) for name in placeholders(word)}
    used = used.union(*(method.placeholders() for method in spec.methods.values())).difference(BUILT_IN)
    yield from (f"'{name}' is no factor" for name in sorted(used.union(spec.given).difference(spec.factors)))
    first_block = 0 if spec.design == "adaptive" else 1  # tune's watched run is in no round
    for path in experiment.folder.glob("results/[0-9]*.json"):
        try:
            result = msgspec.json.decode(path.read_bytes(), type=Result)
        except (ValueError, RecursionError, IsADirectoryError):
            result = None
        if not (
            result
            and path.stem == str(result.trial)
            and first_block <= result.block <= spec.blocks
            and result.setting.keys() == spec.factors.keys()
            and all(level in spec.factors[name].levels for name, level in result.setting.items())
            and (result.status != "ok" or TIME in result.values)
        ):
            yield f"{path.name} is no result of its experiment"


def unpack(path: Path, folder: Path) -> Experiment:
    size = 0
    try:
        with tarfile.open(path) as archive:
            for count, member in enumerate(archive):
                if (size := size + member.size) > 2 * MAX_BYTES or count > MAX_MEMBERS:
                    raise UserError(f"{path} unpacks to more than the limit; check that it is the right file")
            for member in archive:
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
            # gzip's checksum is at the very end, where tarfile never looks.
            if archive.fileobj:
                archive.fileobj.read(MAX_PADDING_BYTES)
    except (tarfile.TarError, EOFError, ValueError, zlib.error, gzip.BadGzipFile, *_CLASHES) as error:
        raise UserError(
            f"{path} is no whole pack ({' '.join(str(error).split())[:80]}); make it with `trimtab"
            f" experiment pack`"
        ) from None
    if not (folder / HEAD).is_file() or (folder / SOURCE).is_file():
        raise UserError(f"{path} holds no experiment; make it with `trimtab experiment pack`")
    (folder / SOURCE).mkdir(exist_ok=True)
    try:
        experiment = Experiment(folder)
    except (UnicodeDecodeError, RecursionError):
        raise UserError(f"{path} is damaged ({HEAD} is not JSON); copy it again") from None
    experiment.source = folder / SOURCE
    if problem := next(filter(None, _problems(experiment)), None):
        raise UserError(f"{path} is damaged ({problem}); make it again with `trimtab experiment pack`")
    return experiment
