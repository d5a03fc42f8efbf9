"""An experiment on disk. Each result is a file of its own, so many hosts can write them over NFS.

experiment.json   The format's version, the Spec, and the folder that its commands run in.
results/N.json    One Result, written whole once its run is over.
logs/             Each run's output, and each build's.
builds/           What `{build}` names.
"""

import math
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import msgspec

from ..analysis.data import Data
from ..core import paths
from ..core.atomic_write import atomic_write
from ..core.errors import UserError, suggest
from .designs import PlannedRun, plan
from .loader import NAME_PATTERN
from .spec import TIME, Setting, Spec, setting_words

FORMAT_VERSION = 2
"""Only an adaptive design needs it. The others are still written as format 1."""
HEAD = "experiment.json"
# Below these, what trimtab takes from a run, or what it takes to start a process, can pass 5% of it.
SHORTEST_WATCHED_SECONDS = 2.0
SHORTEST_BARE_SECONDS = 0.02


class Result(msgspec.Struct):
    """What one trial gave."""

    trial: int
    block: int
    setting: Setting
    status: Literal["ok", "failed", "timeout", "wrong", "memory"]
    problem: str = ""
    started_unix: float = 0.0
    run: str | None = None
    """The id of its stored run."""
    values: dict[str, float] = {}
    answer: str | None = None
    provenance: dict[str, str] = {}
    watched: bool = True
    """Whether trimtab was at work while it was timed, as it always was in the first release."""
    elapsed_seconds: float = 0.0
    """All that the trial took, with its build and its checks."""


class Head(msgspec.Struct):
    """What experiment.json holds."""

    format: int
    spec: Spec
    source: str
    repeats: str | None = None
    """The name of the experiment that this one does again."""


def experiments_folder() -> Path:
    return paths.state_folder() / "experiments"


def experiment_names() -> list[str]:
    return [path.parent.name for path in sorted(experiments_folder().glob(f"*/{HEAD}"), key=os.path.getmtime)]


def _write(path: Path, value: msgspec.Struct) -> None:
    with atomic_write(path) as file:
        file.write(msgspec.json.format(msgspec.json.encode(value)))
        file.flush()
        os.fsync(file.fileno())


def agree(first: str, second: str, tolerance: float) -> bool:
    try:
        return math.isclose(float(first), float(second), rel_tol=tolerance)
    except ValueError:
        return first == second


def short_run_notes(results: Sequence[Result]) -> list[str]:
    """Says so if some runs are too short for their times to be compared."""
    sound = [result for result in results if result.status == "ok" and result.block]
    watched = sum(r.watched and r.values[TIME] < SHORTEST_WATCHED_SECONDS for r in sound)
    bare = sum(not r.watched and r.values[TIME] < SHORTEST_BARE_SECONDS for r in sound)
    notes = []
    if watched:
        notes.append(
            f"{watched} of {len(sound)} runs were timed under trimtab and took under"
            f" {SHORTEST_WATCHED_SECONDS:g} s, which is too short for its own cost. That cost counts most"
            f" against the settings that use every CPU. Make the runs longer."
        )
    if bare:
        notes.append(
            f"{bare} of {len(sound)} runs took under {1000 * SHORTEST_BARE_SECONDS:g} ms, which is too short"
            f" to time well: starting a process takes about 1 ms. Make the runs longer."
        )
    return notes


class Experiment:
    """One experiment's folder."""

    def __init__(self, folder: Path) -> None:
        try:
            version = msgspec.json.decode(data := (folder / HEAD).read_bytes(), type=dict).get("format")
            if isinstance(version, int) and version > FORMAT_VERSION:
                raise UserError(f"{folder} has format {version}, from a newer trimtab; upgrade to open it")
            self.head = msgspec.json.decode(data, type=Head)
        except msgspec.DecodeError as error:
            raise UserError(f"{folder / HEAD} is damaged ({error}); copy it again") from None
        self.folder, self.spec, self.source = folder, self.head.spec, Path(self.head.source)

    @classmethod
    def named(cls, name: str) -> "Experiment":
        if not (names := experiment_names()):
            raise UserError(f"there is no experiment '{name}'; make one with `trimtab experiment run FILE`")
        if name not in names and name != "last":
            raise UserError(f"there is no experiment '{name}'; {suggest(name, names)}")
        return cls(experiments_folder() / (name if name in names else names[-1]))

    @classmethod
    def begin(cls, spec: Spec, source: Path, repeats: str | None = None) -> "Experiment":
        """Or take it up again. Only its blocks, time-out, files and options for Slurm may have changed."""
        if not re.fullmatch(NAME_PATTERN, spec.name):
            raise UserError(f"'{spec.name}' cannot name an experiment; use letters, digits and dashes")
        if ((folder := experiments_folder() / spec.name) / HEAD).exists() and (old := cls(folder)).done():
            free = {
                name: getattr(spec, name)
                for name in ("problem", "blocks", "timeout_seconds", "files", "slurm")
            }
            same = msgspec.json.encode(msgspec.structs.replace(old.spec, **free)) == msgspec.json.encode(spec)
            if (
                not same
                or old.source != source
                or any(result.block > spec.blocks for result in old.results())
            ):
                raise UserError(
                    f"an experiment named {spec.name} has results from a different file; give this"
                    f" one another name with --name"
                )
            repeats = old.head.repeats
        for part in ("results", "logs", "builds"):
            (folder / part).mkdir(parents=True, exist_ok=True)
        version = FORMAT_VERSION if spec.design == "adaptive" else 1
        _write(folder / HEAD, Head(version, spec, str(source), repeats))
        return cls(folder)

    def replace_spec(self, spec: Spec) -> None:
        """For an adaptive design that has gained trials."""
        self.head.spec = self.spec = spec
        _write(self.folder / HEAD, self.head)

    def log(self, trial: int | str, kind: str) -> Path:
        return self.folder / f"logs/{trial}.{kind}"

    def done(self) -> set[int]:
        return {int(path.stem) for path in self.folder.glob("results/[0-9]*.json")}

    def remaining(self) -> list[PlannedRun]:
        done = self.done()
        return [trial for trial in plan(self.spec) if trial.number not in done]

    def record(self, result: Result) -> None:
        _write(self.folder / "results" / f"{result.trial}.json", result)

    def results(self) -> list[Result]:
        found = []
        for number in sorted(self.done()):
            try:
                found.append(
                    msgspec.json.decode((self.folder / f"results/{number}.json").read_bytes(), type=Result)
                )
            except msgspec.DecodeError as error:
                raise UserError(
                    f"result {number} in {self.folder} is damaged ({error}); remove it, and run the"
                    f" experiment again"
                ) from None
        self._check_answers(found)
        return found

    def _check_answers(self, results: list[Result]) -> None:
        """Runs of one problem must agree. Where they do not, the answer that most share counts as right."""
        tolerance = self.spec.check.tolerance if self.spec.check else 0.0
        by_problem = dict[object, list[list[Result]]]()
        for result in results:
            if result.status == "ok" and result.answer is not None:
                camps = by_problem.setdefault(tuple(result.setting[name] for name in self.spec.given), [])
                if own := next(
                    (camp for camp in camps if agree(camp[0].answer or "", result.answer, tolerance)), None
                ):
                    own.append(result)
                else:
                    camps.append([result])
        for camps in by_problem.values():
            right, *rest = sorted(camps, key=len, reverse=True)
            tied = bool(rest) and len(rest[0]) == len(right)
            for result in (result for camp in (camps if tied else rest) for result in camp):
                other = (rest[0] if result in right else right)[0].answer
                result.status = "wrong"
                result.problem = (
                    f"its answer was {result.answer}, and {'as many' if tied else 'most'} gave {other}"
                )

    def data(self) -> Data:
        """The runs that succeeded, in the order of the factors' levels. Its notes count the others."""
        results, spec = self.results(), self.spec
        places = {
            name: {level: i for i, level in enumerate(factor.levels)} for name, factor in spec.factors.items()
        }
        sound = sorted(
            (r for r in results if r.status == "ok" and r.block),
            key=lambda r: [places[n][r.setting[n]] for n in places],
        )
        if not sound:
            why = f"; the first says: {results[0].problem}" if results else "; run it first"
            raise UserError(f"no run of experiment {spec.name} has succeeded{why}")
        records = [
            {
                "block": r.block,
                **r.setting,
                TIME: r.values[TIME],
                **{k: v for k, v in r.values.items() if k not in r.setting},
            }
            for r in sound
        ]
        # Figures from the output are responses, and no metrics.
        figures = [name for name, response in spec.responses.items() if response.pattern]
        data = Data.of(f"experiment {spec.name}", records, ["block", *spec.factors, *figures])
        data.table.lines[:] = [result.trial for result in sound]
        if failed := [result for result in results if result.status != "ok"]:
            first = f"{setting_words(failed[0].setting)}: {failed[0].problem}"
            data.notes.append(
                f"{len(failed)} of {len(results)} runs failed, and are not averaged in (the first, {first})."
            )
        data.notes.extend(short_run_notes(results))
        return data
