"""What `predict` works out, and its words for it."""

import contextlib
import copy
from collections.abc import Iterator, Mapping
from typing import Any

from ...analysis.data import Data
from ...analysis.machines import Profile, Work, convolve
from ...analysis.prediction import WORTH_DOUBLING, predict
from ...clients.commands.experiment import is_experiment, opened
from ...clients.output import progress
from ...clients.runs import open_run
from ...core.errors import UserError, suggest
from ...core.text import series
from ...experiments.profiling import load_profile
from ...experiments.results import Experiment
from ...experiments.spec import TIME
from ...experiments.work_counts import experiment_works, run_work
from ..run.run_tables import run_table
from .statistics import open_table

CHANGES = ("memory", "cache", "flops", "clock", "network")
MAX_PARTS = 500
MAX_LISTED = 10


def _regions(experiment: Experiment) -> Data:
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


def _pooled(data: Data, at: Mapping[str, float], by: str | None, experiment: Experiment | None) -> list[str]:
    """The other factors that vary."""
    measured, named = (
        data.numeric_columns(),
        {data.name(name) for name in (*at, *filter(None, [by if by and data.has(by) else None]))},
    )
    factors = (
        experiment.spec.factors
        if experiment
        else [n for n in data.columns if n not in measured and n not in data.labels and n != "command"]
    )
    return [name for name in factors if name not in named and 1 < len(data.factor(name).levels) < len(data)]


def by_law(
    table: str, response: str | None, at: Mapping[str, float], conditions: Mapping[str, str], by: str | None
) -> dict[str, Any]:
    """For a table with `by`, the headline is that of the part that dominates."""
    data, experiment = open_table(table, [*filter(None, [response]), *at])
    others = (
        [name for name in experiment.spec.responses if name != TIME] if experiment and not response else []
    )
    if not (response := response or (TIME if data.has(TIME) else None)):
        raise UserError(f"give --response, from among: {', '.join(data.columns[:30])}")
    data, whole, parts = data.where(conditions), None, {}
    warnings = list(data.notes)
    if others:
        warnings.append(f"This is the time of a whole run; --response also takes {series(others, 8)}.")
    if pooled := _pooled(data, at, by, experiment):
        warnings.append(
            f"Rows that differ in {series(pooled)} are averaged; choose with --where, or fit each with --by."
        )
    if not by or (experiment and by == "region"):
        whole = predict(data, response, at)
    if by:
        data, measure = (
            (_regions(experiment).where(conditions), TIME) if whole and experiment else (data, response)
        )
        if len(names := data.factor(by).levels) > MAX_PARTS:
            raise UserError(f"'{by}' has more than the limit of {MAX_PARTS} values; choose some with --where")
        for name in progress(names, "Fitting", len(names)):
            try:
                parts[name] = predict(data.where({by: name}), measure, at)
            except UserError as error:
                if name == names[-1] and not parts:
                    raise
                warnings.append(f"No law for {name}: {str(error).partition(';')[0]}.")
    order = sorted(parts, key=lambda name: -parts[name].value)
    head = whole or parts[order[0]]
    return head._asdict() | {
        "response": response,
        "at": dict(at),
        "of": None if whole else order[0],
        "dominant": next(iter(order), None),
        "parts": [{"name": name} | parts[name]._asdict() for name in order],
        "warnings": [*warnings, *head.warnings],
    }


def _changed(profile: Profile, changes: Mapping[str, float]) -> Profile:
    for name in changes.keys() - set(CHANGES):
        raise UserError(f"--what-if cannot change '{name}'; {suggest(name, CHANGES)}")
    new, (memory, cache, flops, clock, network) = (
        copy.deepcopy(profile),
        (changes.get(name, 1.0) for name in CHANGES),
    )
    scaled = [
        (rates, memory if level.bytes is None else cache * clock)
        for level in new.levels
        for rates in (level.load, level.copy, level.triad)
    ]
    for rates, factor in (*scaled, (new.flops, flops * clock)):
        rates.update({threads: rate * factor for threads, rate in rates.items()})
    new.hertz *= clock
    if new.mpi:
        new.mpi.bytes_per_second, new.mpi.latency_seconds = (
            new.mpi.bytes_per_second * network,
            new.mpi.latency_seconds / network,
        )
    return new


def _work(
    name: str, conditions: Mapping[str, str], flops: float | None, moved: float | None
) -> tuple[Work, str]:
    """With its host."""
    if not is_experiment(name):
        with open_run(name) as run:
            return run_work(run, flops, moved), run.job.host
    with opened(name) as experiment:
        works = [
            work
            for setting, work in experiment_works(experiment, flops, moved)
            if conditions.items() <= setting.items()
        ]
        if len(works) != 1:
            raise UserError(
                f"{len(works)} settings of {name} fit; choose one with --where, by"
                f" {series(list(experiment.spec.factors), 16)}"
            )
        return works[0], experiment.results()[0].provenance.get("host", "")


def elsewhere(
    name: str,
    other: str | None,
    changes: Mapping[str, float],
    conditions: Mapping[str, str],
    flops: float | None,
    moved: float | None,
    profile: str | None,
) -> dict[str, Any]:
    work, host = _work(name, conditions, flops, moved)
    home = load_profile(profile or host)
    there, warnings = _changed(load_profile(other) if other else home, changes), []
    if not work.bytes and changes.keys() & {"memory", "cache"}:
        raise UserError(
            f"{name} has no count of the bytes that it moved; give --bytes, run it with --counters,"
            f" or set a sensor 'bytes'"
        )
    if not work.bytes:
        warnings.append(
            "Its bytes are unknown, so all its time outside MPI is taken to go with the core; give --bytes."
        )
    if work.threads > max(there.flops):
        warnings.append(
            f"It had {work.threads} threads, and {there.name} was measured with at most {max(there.flops)}."
        )
    if work.messages and not (home.mpi and there.mpi):
        warnings.append("A profile has no MPI figures, so its messages are taken to go as its work does.")
    value, low, high = convolve(work, home, there)
    where = there.name + "".join(f", {name} × {factor:g}" for name, factor in changes.items())
    return {
        "value": value,
        "low": low,
        "high": high,
        "model": f"its signature, convolved with the profile of {where}",
        "signature": work._asdict(),
        "warnings": warnings,
    }


def lines(found: Mapping[str, Any]) -> Iterator[str]:
    if work := found.get("signature"):
        yield (
            f"{found['value']:.4g} s ({found['low']:.4g} to {found['high']:.4g}), where it took"
            f" {work['seconds']:.4g} s."
        )
        yield f"From {found['model']}."
        yield (
            f"Signature: {work['flops']:.3g} FLOP, {work['bytes']:.3g} bytes and {work['messages']:.0f}"
            f" messages a rank ({work['source']})."
        )
        return
    at, response = ", ".join(f"{name}={value:g}" for name, value in found["at"].items()), found["response"]
    whose = f" of {found['of']}" * bool(found["of"])
    yield (
        f"At {at}, {response}{whose} is {found['value']:.4g} (95% interval {found['low']:.4g} to"
        f" {found['high']:.4g})."
    )
    yield f"{response} = {found['model']}" + f"   ({found['law']})" * bool(found["law"])
    if found["points"] > 2:
        yield (
            f"Over {found['points']} points, it misses one that is left out by"
            f" {found['cross_validated_error']:.1%}."
        )
    for name, count in found["enough"].items():
        yield f"Past {name}={count:,}, more is waste: doubling it saves under {WORTH_DOUBLING:.0%}."
    if found["parts"]:
        yield f"{found['dominant']} will dominate:"
        yield from (
            f"  {p['value']:10.4g}  ({p['low']:.3g} to {p['high']:.3g})  {p['name']}: {p['model']}"
            for p in found["parts"][:MAX_LISTED]
        )
