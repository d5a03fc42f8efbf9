"""What an experiment found, as JSON and in words."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from ...analysis.conclusions import Conclusions
from ...analysis.differences import Ratio
from ...analysis.rankings import MARGIN, MAX_BLOCKS, RankedSetting, Ranking
from ...core.text import counted, series
from ...experiments.designs import plan
from ...experiments.results import Experiment, Result
from ...experiments.spec import TIME, setting_words
from .statistics import describe_anova, effect_lines

MAX_LISTED = 8


def amount(conclusions: Conclusions, value: float) -> str:
    return f"{value:.4g} {'s' if conclusions.response == TIME else conclusions.response}"


def describe_conclusions(experiment: Experiment, conclusions: Conclusions) -> dict[str, Any]:
    results = experiment.results()
    return {
        "name": experiment.spec.name,
        "problem": experiment.spec.problem,
        "design": experiment.spec.design,
        "planned": len(plan(experiment.spec)),
        "done": len(results),
        "response": conclusions.response,
        "failed": [
            {"trial": r.trial, "setting": r.setting, "status": r.status, "problem": r.problem}
            for r in results
            if r.status != "ok"
        ],
        "rankings": [
            {"given": r.given, "settings": [s._asdict() for s in r.settings]} for r in conclusions.rankings
        ],
        "factors": [influence._asdict() for influence in conclusions.influences],
        "log_scale": conclusions.logarithmic,
        "anova": conclusions.anova and describe_anova(conclusions.anova),
        "selection": conclusions.selection and conclusions.selection._asdict(),
        "effects": conclusions.effects,
        "leftovers": conclusions.leftovers,
        "notes": conclusions.notes,
    }


def head_line(experiment: Experiment) -> str:
    spec = experiment.spec
    done = len(experiment.done())
    planned = len(plan(spec))
    runs = counted(done, "run") if done == planned else f"{done} of {planned} runs so far"
    return f"{spec.problem}: {runs}, in a {spec.design} design with {counted(spec.blocks, 'block')}."


def ranking_lines(conclusions: Conclusions, ranking: Ranking) -> Iterator[str]:
    best, *rest = ranking.settings
    interval = "" if best.low is None else f" (95% interval {best.low:.4g} to {best.high:.4g})"
    lead = f"For {setting_words(ranking.given)}, the" if ranking.given else "The"
    yield f"{lead} best is {setting_words(best.levels)}: {amount(conclusions, best.mean)}{interval}."
    equals = [setting for setting in rest if setting.equivalent and not setting.more_blocks]
    undecided = [setting for setting in rest if setting.more_blocks]
    if equals:
        yield f"  The runs show {counted(len(equals), 'other')} to be within {MARGIN:.0%} of it, so use any:"
        yield from _listed(
            [f"{setting_words(s.levels)}: {amount(conclusions, s.mean)}" for s in equals], "    "
        )
    if undecided:
        yield f"  The runs are too few or too noisy to place {counted(len(undecided), 'other')}:"
        yield from _listed([_undecided(conclusions, best, setting) for setting in undecided], "    ")
    if rest and not equals and not undecided:
        sure = (
            "is clearly worse" if best.low is not None else "may be as good, for all that one block can tell"
        )
        yield f"  The next, {setting_words(rest[0].levels)}, {sure}: {amount(conclusions, rest[0].mean)}."


def _undecided(conclusions: Conclusions, best: RankedSetting, setting: RankedSetting) -> str:
    text = f"{setting_words(setting.levels)}: {amount(conclusions, setting.mean)}"
    if conclusions.logarithmic:
        text += f" ({setting.mean / best.mean:.3g}× the best's)"
    if setting.more_blocks == MAX_BLOCKS:
        return f"{text}; even {MAX_BLOCKS:,} more blocks might not tell"
    return f"{text}; about {counted(setting.more_blocks or 0, 'more block')} would tell"


def _listed(lines: Sequence[str], indent: str) -> Iterator[str]:
    yield from (indent + line for line in lines[:MAX_LISTED])
    if len(lines) > MAX_LISTED:
        yield f"{indent}And {len(lines) - MAX_LISTED} more; --json has them all."


def factor_lines(conclusions: Conclusions) -> Iterator[str]:
    given = {name for ranking in conclusions.rankings for name in ranking.given}
    for one in sorted(
        (one for one in conclusions.influences if one.matters and one.factor not in given),
        key=lambda one: -one.spread,
    ):
        gap = f"{one.spread:.3g}×" if conclusions.logarithmic else f"by {one.spread:.3g}"
        depends = f" Its effect depends on {series(one.depends_on)}." if one.depends_on else ""
        yield (
            f"{one.factor} matters: on average, {one.best} is {gap} better than {one.worst} (p ="
            f" {one.p:.1g}).{depends}"
        )
    if idle := [one.factor for one in conclusions.influences if not one.matters]:
        yield (
            f"{series(idle, 16)} {'makes' if len(idle) == 1 else 'make'} no difference that these runs"
            f" can show."
        )


def metric_lines(conclusions: Conclusions) -> Iterator[str]:
    if found := conclusions.selection:
        yield f"{len(found.selected)} of {len(found.metrics)} metrics describe the runs."
        closest = [
            f"{name} ({found.correlations[name]:+.2f})"
            for name in found.correlations
            if name in found.selected
        ]
        yield f"Of those, the most correlated with {conclusions.response}: {', '.join(closest[:3])}."
        yield from (f"  {line}" for line in effect_lines(conclusions.effects))
    if conclusions.leftovers:
        named = [f"{name} ({r:+.2f})" for name, r in conclusions.leftovers.items()]
        yield f"What the factors leave unexplained goes with {series(named, 5)}."
    elif found and conclusions.anova:
        yield "No metric goes with what the factors leave unexplained."


def failure_lines(results: Sequence[Result]) -> Iterator[str]:
    if failed := [result for result in results if result.status != "ok"]:
        yield (
            f"{len(failed)} of {len(results)} runs failed. They are not averaged in, and their settings"
            f" cannot win:"
        )
        causes = Counter((setting_words(result.setting), result.problem) for result in failed)
        yield from _listed([f"{setting} ({n}×): {why}" for (setting, why), n in causes.most_common()], "  ")


def comparison_lines(found: dict[str, Any]) -> Iterator[str]:
    yield f"Beside {found['a']}, {found['b']} takes {Ratio(**found['ratio']).words()}."
    apart = {
        s: r
        for s, one in found.get("settings", {}).items()
        if (r := Ratio(**one)).low and r.high and not r.low <= 1 <= r.high
    }
    yield from (f"  {setting}: {ratio.words()}" for setting, ratio in list(apart.items())[:MAX_LISTED])
    if "kind" in found:
        times = {
            "same": "agree within",
            "different": "differ by more than",
            "unclear": "are too noisy to be compared within",
        }
        winners = {True: ", and the best settings agree", False: ", and the best settings differ", None: ""}
        outcomes = {
            True: "It reproduced",
            False: "It did not reproduce",
            None: "It is unclear whether it reproduced",
        }
        yield (
            f"{outcomes[found['reproduced']]}, as a {found['kind']}: the times {times[found['times']]}"
            f" {found['margin']:.0%}{winners[found['same_winners']]}."
        )
    if found["similarity"] is not None:
        unlike = [f"{name} ({a:.3g} to {b:.3g})" for name, (a, b) in found["unlike"].items()]
        line = f"By their metrics, their similarity is {found['similarity']:.2f}."
        yield f"{line} Least alike: {series(unlike)}." if unlike else line
    yield (
        "What differed:"
        if found["differences"]
        else "Nothing that was recorded about their systems differed."
    )
    yield from (f"  {name}: {a}  →  {b}" for name, (a, b) in found["differences"].items())
