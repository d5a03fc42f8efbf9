"""Two experiments side by side: their times, their conclusions, and their systems."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from statistics import geometric_mean
from typing import Any

from ..analysis.conclusions import Conclusions, conclude
from ..analysis.differences import Ratio, ratio
from ..analysis.soft import likeness
from ..core.errors import UserError, suggest
from ..core.provenance import SYSTEM_FACTS, differences
from .designs import layout
from .results import Experiment, Result
from .spec import TIME, setting_words

MARGIN = 0.1


def conclusions_of(experiment: Experiment, response: str | None = None) -> Conclusions:
    spec, data = experiment.spec, experiment.data()
    response = response or next(iter(spec.responses))
    if not data.has(response):
        raise UserError(
            f"no run of {spec.name} has '{response}', perhaps since they were too short;"
            f" {suggest(response, data.columns)}"
        )
    own = layout(spec)
    data.labels.add(TIME)
    failed = [
        {name: r.setting[name] for name in own.factors} for r in experiment.results() if r.status != "ok"
    ]
    maximised = response in spec.responses and spec.responses[response].maximised
    return conclude(
        data,
        data.name(response),
        own,
        [name for name in spec.given if name in own.factors],
        failed,
        maximised=maximised,
    )


def _times(results: Iterable[Result], shared: Iterable[str]) -> dict[str, dict[int, list[float]]]:
    times: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for result in results:
        if result.status == "ok":
            times[setting_words({name: result.setting[name] for name in shared})][result.block].append(
                result.values[TIME]
            )
    return times


def _overall(times: Mapping[str, Mapping[int, list[float]]], settings: list[str]) -> list[float]:
    """For each block. The machine drifts between blocks, so they, and not the runs, are the replicates."""
    usual = {s: geometric_mean(t for own in times[s].values() for t in own) for s in settings}
    blocks = {block for s in settings for block in times[s]}
    level = geometric_mean(usual.values())
    return [
        level * geometric_mean(t / usual[s] for s in settings for t in times[s].get(block, ()))
        for block in blocks
    ]


def _agreement(overall: Ratio, each: Iterable[Ratio], margin: float) -> str:
    def outside(one: Ratio) -> bool:
        return (
            one.low is not None
            and one.high is not None
            and (one.low > 1 + margin or one.high < 1 / (1 + margin))
        )

    ratios = list(each)
    # One setting in twenty strays by chance.
    if outside(overall) or sum(map(outside, ratios)) > len(ratios) / 10:
        return "different"
    return (
        "same"
        if overall.low and overall.high and 1 / (1 + margin) < overall.low <= overall.high < 1 + margin
        else "unclear"
    )


def _same_winners(first: Experiment, second: Experiment) -> bool | None:
    """Whether, for every problem, the best of one is as good as the best in the other."""
    if layout(first.spec).factors != layout(second.spec).factors:
        return None
    tops = [
        {
            setting_words(r.given): [s.levels for s in r.settings if s.equivalent]
            for r in conclusions_of(one).rankings
        }
        for one in (first, second)
    ]
    return all(
        tops[0][given][0] in tops[1][given] or tops[1][given][0] in tops[0][given]
        for given in tops[0].keys() & tops[1].keys()
    )


def compare_experiments(first: Experiment, second: Experiment, margin: float = MARGIN) -> dict[str, Any]:
    shared = [name for name in first.spec.factors if name in second.spec.factors and name != "method"]
    if len(first.spec.methods.keys() & second.spec.methods.keys()) > 1:
        shared.append("method")
    results = first.results(), second.results()
    a, b = (_times(own, shared) for own in results)
    if not (settings := [setting for setting in a if setting in b]):
        raise UserError(
            f"{first.spec.name} and {second.spec.name} have no setting that succeeded in both;"
            f" compare two runs instead"
        )
    overall = ratio(_overall(a, settings), _overall(b, settings))
    each = {
        s: ratio([*map(geometric_mean, a[s].values())], [*map(geometric_mean, b[s].values())])
        for s in settings
    }
    differed = differences(*([result.provenance for result in own] for own in results))
    times, winners = _agreement(overall, each.values(), margin), _same_winners(first, second)
    kind = "repetition" if differed.keys().isdisjoint(SYSTEM_FACTS) else "replication"
    kind = kind if first.spec.methods == second.spec.methods else "re-experimentation"
    # Another system may well be faster throughout. There, it is the conclusion that must hold.
    reproduced = (
        winners if kind != "repetition" or winners is False else {"same": True, "different": False}.get(times)
    )
    return {
        "a": first.spec.name,
        "b": second.spec.name,
        "kind": kind,
        "ratio": overall._asdict(),
        "margin": margin,
        "times": times,
        "same_winners": winners,
        "reproduced": reproduced,
        "differences": differed,
        "settings": {setting: one._asdict() for setting, one in each.items()},
        **likeness(*([result.values for result in own if result.status == "ok"] for own in results)),
    }
