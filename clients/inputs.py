"""Opens what the commands of analysis are given: a table's file, an experiment, a run, or a tag of runs."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ..analysis.data import Data
from ..analysis.machines import Work
from ..analysis.sources import read_data
from ..analysis.stencils import Stencil
from ..core.errors import UserError
from ..core.records import Summary
from ..core.text import counted
from ..experiments.generator import read_stencil
from ..experiments.results import Experiment, experiment_names
from ..experiments.spec import TIME, Setting
from ..experiments.work_counts import experiment_works, run_work
from ..reports.run.run_tables import KINDS, run_table
from ..reports.study.run_comparison import RunSet, facts_of, succeeded
from ..store.format import SUFFIX
from .commands.experiment import is_experiment, opened
from .output import say, working_on
from .runs import list_runs, open_run

# The systems of this many runs in a set are compared.
MAX_OPENED = 20


class WorkCounts(NamedTuple):
    """The work of a run, or of each setting of an experiment, and where it ran."""

    works: list[tuple[Setting, Work]]
    host: str
    stencil: Stencil | None = None


def open_table(
    name: str, needed: Sequence[str] = (), *, each_run: bool = True
) -> tuple[Data, Experiment | None]:
    """A file, or else an experiment."""
    if Path(name).is_file():
        with working_on(Path(name)):
            return read_data(Path(name), needed, each_run=each_run), None
    if name not in (*experiment_names(), "last"):
        raise UserError(
            f"there is no file or experiment '{name}'; check the path, or see `trimtab experiment list`"
        )
    return (experiment := Experiment.named(name)).data(), experiment


def open_rows(name: str, kind: str | None, needed: Sequence[str]) -> Data:
    if (
        name in experiment_names()
        or ("." in name and not name.endswith(SUFFIX))
        or (Path(name).is_file() and not name.endswith(SUFFIX))
    ):
        data = open_table(name, needed, each_run=False)[0]
    else:
        with open_run(name, samples=False) as run:
            tables = [table for own in ([kind] if kind else KINDS) if len(table := run_table(run, own))]
        if not tables:
            raise UserError(
                f"run {name} has recorded no {kind or 'tasks'}; it may be too short, or still running"
            )
        data = max(tables, key=lambda table: sum(map(table.has, needed)))
    for column in filter(data.has, needed):  # which may add a note on how it is read
        with contextlib.suppress(UserError):
            data.numbers(column)
    for note in data.notes:
        say(f"trimtab: {note}")
    return data


def open_regions(experiment: Experiment) -> Data:
    """Each region's time in the average process."""
    records = []
    for result in (result for result in experiment.results() if result.status == "ok" and result.run):
        with contextlib.suppress(UserError), open_run(result.run or "", samples=False) as run:
            if len(table := run_table(run, "regions")):
                times = (table.numbers(TIME) / table.numbers("processes")).tolist()
                records += [
                    result.setting | {"region": name, TIME: time}
                    for name, time in zip(table.texts("region"), times, strict=True)
                ]
    if not records:
        raise UserError(f"the runs of {experiment.spec.name} have no regions; leave out --by")
    return Data.of(f"experiment {experiment.spec.name}", records)


def open_works(name: str, flops: float | None, moved: float | None) -> WorkCounts:
    if not is_experiment(name):
        with open_run(name) as run:
            return WorkCounts([({}, run_work(run, flops, moved))], run.job.host)
    with opened(name) as experiment:
        works = list(experiment_works(experiment, flops, moved))
        host = experiment.results()[0].provenance.get("host", "")
        return WorkCounts(works, host, read_stencil(experiment.source))


def open_run_sets(a: str, b: str) -> tuple[RunSet, RunSet, list[Summary]]:
    """Each is a run, or KEY=VALUE for all with that tag. With them come the stored runs that may be like
    them."""
    stored = list_runs() if "=" in a + b else []
    sets = _run_set(a, stored), _run_set(b, stored)
    if not stored:
        jobs = {tuple(own.runs[0].job.argv): own.runs[0].job for own in sets}
        stored = [run for job in jobs.values() for run in list_runs(like=job)]
    return *sets, stored


def _run_set(name: str, stored: Sequence[Summary]) -> RunSet:
    key, tagged, value = name.partition("=")
    if not tagged or "/" in key:
        with open_run(name, samples=False) as run:
            runs = list(filter(succeeded, [run.summary()]))
            facts = [facts_of(run)]
    else:
        if not (chosen := [run for run in stored if run.job.tags.get(key) == value]):
            raise UserError(f"no run has the tag {name}; give one with `trimtab run --tag {name}`")
        runs = list(filter(succeeded, chosen))
        if failed := len(chosen) - len(runs):
            say(
                f"trimtab: {counted(failed, 'run')} with {name} failed or did not finish, and will not count."
            )
        facts = []
        for summary in runs[-MAX_OPENED:]:
            with open_run(summary.job.key, samples=False) as run:
                facts.append(facts_of(run))
    if not runs:
        raise UserError(f"{name} failed or did not finish, so its time means nothing; choose another")
    return RunSet(name, runs, facts)
