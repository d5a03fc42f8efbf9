"""Predictions: by scaling laws from a table, or for another machine from a run's signature."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from ..analysis.data import Data
from ..analysis.machines import Profile, Work, convolve
from ..analysis.prediction import predict
from ..core.errors import UserError, suggest
from ..core.text import series
from .profiling import load_profile
from .results import Experiment
from .spec import TIME, Setting

CHANGES = ("memory", "cache", "flops", "clock", "network")
MAX_PARTS = 500
_COUNTERS = ("iterations", "rounds")


def _pooled(data: Data, at: Mapping[str, float], by: str | None, experiment: Experiment | None) -> list[str]:
    """The other factors that vary."""
    named = {data.name(name) for name in (*at, by) if name and data.has(name)}
    if experiment:
        factors = list(experiment.spec.factors)
    elif data.origin.sequential:  # a tool that names its parameters
        factors = [name for name in data.columns if name in data.labels and name not in _COUNTERS]
        factors += [name for name in ("test", "group") if name in data.columns]
    else:
        measured = data.numeric_columns()
        factors = [n for n in data.columns if n not in measured and n not in data.labels and n != "command"]
    return [name for name in factors if name not in named and 1 < len(data.factor(name).levels) < len(data)]


def by_law(
    data: Data,
    experiment: Experiment | None,
    response: str | None,
    at: Mapping[str, float],
    conditions: Mapping[str, str],
    by: str | None,
    regions: Data | None = None,
    track: Callable[[Sequence[str]], Iterable[str]] = iter,
) -> dict[str, Any]:
    """With `by`, the headline is that of the part that dominates, unless the parts are an experiment's
    `regions`."""
    others = (
        [name for name in experiment.spec.responses if name != TIME] if experiment and not response else []
    )
    if not (response := response or data.origin.response or (TIME if data.has(TIME) else None)):
        raise UserError(f"give --response, from among: {', '.join(data.columns[:30])}")
    data = data.where(conditions)
    whole = None
    parts = {}
    unit = data.unit(response)
    notes = data.notes
    warnings = []
    if others:
        warnings.append(f"This is the time of a whole run; --response also takes {series(others, 8)}.")
    if pooled := _pooled(data, at, by, experiment):
        warnings.append(
            f"Rows that differ in {series(pooled)} are averaged; choose with --where, or fit each with --by."
        )
    if not by or regions:
        whole = predict(data, response, at)
    if by:
        measure = TIME if regions else response
        data = regions.where(conditions) if regions else data
        if len(names := data.factor(by).levels) > MAX_PARTS:
            raise UserError(f"'{by}' has more than the limit of {MAX_PARTS} values; choose some with --where")
        for name in track(names):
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
        "unit": unit,
        "at": dict(at),
        "of": None if whole else order[0],
        "dominant": next(iter(order), None),
        "parts": [{"name": name} | parts[name]._asdict() for name in order],
        "warnings": [*notes, *warnings, *head.warnings],
    }


def _changed(profile: Profile, changes: Mapping[str, float]) -> Profile:
    if unknown := [name for name in changes if name not in CHANGES]:
        raise UserError(f"--what-if cannot change '{unknown[0]}'; {suggest(unknown[0], CHANGES)}")
    new = copy.deepcopy(profile)
    memory, cache, flops, clock, network = (changes.get(name, 1.0) for name in CHANGES)
    scaled = [
        (rates, memory if level.bytes is None else cache * clock)
        for level in new.levels
        for rates in (level.load, level.copy, level.triad)
    ]
    for rates, factor in (*scaled, (new.flops, flops * clock)):
        rates.update({threads: rate * factor for threads, rate in rates.items()})
    new.hertz *= clock
    if new.mpi:
        new.mpi.bytes_per_second *= network
        new.mpi.latency_seconds /= network
    return new


def chosen_work(name: str, works: Sequence[tuple[Setting, Work]], conditions: Mapping[str, str]) -> Work:
    """The signature of a run, or of the one setting of an experiment that meets the conditions."""
    chosen = [work for setting, work in works if not setting or conditions.items() <= setting.items()]
    if len(chosen) != 1:
        raise UserError(
            f"{len(chosen)} settings of {name} fit; choose one with --where,"
            f" by {series(list(works[0][0]), 16)}"
        )
    return chosen[0]


def elsewhere(
    name: str, work: Work, home: Profile, other: str | None, changes: Mapping[str, float]
) -> dict[str, Any]:
    """The time of some work that ran on `home`, on the `other` machine or with some rates scaled."""
    there = _changed(load_profile(other) if other else home, changes)
    warnings = []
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
