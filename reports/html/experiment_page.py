"""`experiment report --html`."""

from collections.abc import Iterator
from math import ceil
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy import stats

from ...analysis.anova import ALPHA, Anova
from ...analysis.conclusions import Conclusions
from ...analysis.rankings import Ranking
from ...analysis.residuals import check
from ...analysis.selection import Selection
from ...core.provenance import differences
from ...experiments.results import Experiment
from ...experiments.spec import TIME, setting_words
from ..study.conclusions import factor_lines, failure_lines, head_line, metric_lines, ranking_lines
from ..study.statistics import ANOVA_HEADERS, anova_rows
from .page import COLOURS, WIDTH_INCHES, Part, label, picture, table, write_page

MAX_BARS = 24
MAX_PROBLEMS = 12
MAX_INTERACTIONS = 6


def _bars(conclusions: Conclusions, ranking: Ranking) -> Figure:
    shown = ranking.settings[:MAX_BARS]
    axes = (figure := Figure((WIDTH_INCHES, 0.9 + 0.22 * len(shown)))).subplots()
    errors = [[s.mean - (s.low or s.mean) for s in shown], [(s.high or s.mean) - s.mean for s in shown]]
    colours = [COLOURS[2] if setting.equivalent else "#b4bcc7" for setting in shown]
    axes.barh(range(len(shown)), [setting.mean for setting in shown], xerr=errors, color=colours, capsize=2)
    axes.set_yticks(range(len(shown)), [label(setting_words(setting.levels), 70) for setting in shown])
    goal = f"{'more' if conclusions.maximised else 'less'} is better"
    axes.set(
        xlabel=f"{label(conclusions.response)}{', s' if conclusions.response == TIME else ''} ({goal})",
        ylim=(len(shown) - 0.4, -0.6),
    )
    axes.set_title(label(setting_words(ranking.given), 70) if ranking.given else "")
    return figure


def _interactions(result: Anova, logarithmic: bool) -> Figure | None:
    pairs = sorted(
        (name for name, members in result.members.items() if len(members) == 2),
        key=lambda name: result.terms[name].p,
    )
    if not (pairs := pairs[:MAX_INTERACTIONS]):
        return None
    factors, rows = {factor.name: factor for factor in result.model.factors}, ceil(len(pairs) / 3)
    figure = Figure((WIDTH_INCHES * min(len(pairs) + 0.5, 3) / 3, 2.8 * rows))
    for i, name in enumerate(pairs, 1):
        lines, along = sorted(
            (factors[member] for member in result.members[name]), key=lambda factor: len(factor.levels)
        )
        axes = figure.add_subplot(rows, min(len(pairs), 3), i)
        for code, level in enumerate(lines.levels[:8]):
            means = np.array(
                [
                    result.y[(lines.codes == code) & (along.codes == x)].mean()
                    for x in range(len(along.levels))
                ]
            )
            axes.plot(np.exp(means) if logarithmic else means, "o-", label=label(f"{lines.name}={level}", 26))
        axes.set_xticks(
            range(len(along.levels)),
            [label(level, 16) for level in along.levels],
            rotation=30 * (len(along.levels) > 3),
        )
        axes.set(
            xlabel=label(along.name),
            ylabel=label(result.response),
            title=f"{label(name)} (p = {result.terms[name].p:.1g})",
        )
        axes.legend(fontsize=7)
    return figure


def scree(found: Selection) -> Figure:
    axes = (figure := Figure((7, 2.6))).subplots()
    axes.plot(range(1, len(found.eigenvalues) + 1), found.eigenvalues, "o-", markersize=3)
    elbow = min(found.estimates["elbow"], len(found.eigenvalues) - 1)
    axes.plot(elbow + 1, found.eigenvalues[elbow], "o", markersize=9, fillstyle="none", label="elbow")
    axes.axhline(1, color="grey", linestyle=":", label="Kaiser's bound")
    axes.axvline(found.dimension, color=COLOURS[2], label=f"dimension {found.dimension}")
    axes.set(xlabel="component", ylabel="eigenvalue")
    axes.legend()
    return figure


def _residuals(result: Anova) -> Figure:
    residuals = result.fit.residuals(result.model.y)
    left, right = (figure := Figure((WIDTH_INCHES, 2.8))).subplots(1, 2)
    left.plot(result.y - residuals, residuals, ".", rasterized=len(residuals) > 2000)
    left.axhline(0, color="grey", linestyle=":")
    left.set(xlabel="fitted", ylabel="residual")
    expected = stats.norm.ppf((np.arange(len(residuals)) + 0.5) / len(residuals))
    right.plot(expected, np.sort(residuals), ".", rasterized=len(residuals) > 2000)
    right.axline((0, 0), slope=float(residuals.std()), color="grey", linestyle=":")
    right.set(xlabel="normal quantile", ylabel="residual")
    return figure


def _parts(experiment: Experiment, conclusions: Conclusions) -> Iterator[Part]:
    results = experiment.results()
    yield Part("quiet", head_line(experiment))
    for ranking in conclusions.rankings[:MAX_PROBLEMS]:
        best, *rest = ranking_lines(conclusions, ranking)
        yield from (
            Part("advice", best),
            *(Part("command" if line[:4] == "    " else "", line) for line in rest),
        )
    yield from (Part("trouble", line) for line in failure_lines(results))
    yield Part("heading", "Factors")
    yield from (Part("", line) for line in (*factor_lines(conclusions), *conclusions.notes))
    if conclusions.anova and (figure := _interactions(conclusions.anova, conclusions.logarithmic)):
        yield picture(figure, "Interaction plots")
    yield Part("heading", "Settings")
    yield Part(
        "quiet", f"The best {MAX_BARS} at most, with 95% intervals. Green ones cannot be told from the best."
    )
    yield from (
        picture(_bars(conclusions, ranking), "The settings, best first")
        for ranking in conclusions.rankings[:MAX_PROBLEMS]
    )
    if conclusions.selection:
        yield from (Part("heading", "Metrics"), *(Part("", line) for line in metric_lines(conclusions)))
        yield picture(scree(conclusions.selection), "Scree plot")
    if result := conclusions.anova:
        yield Part(
            "heading",
            f"Analysis of variance of {'log ' if conclusions.logarithmic else ''}{conclusions.response}",
        )
        yield table(
            [(">" if 0 < i < 8 else "") + header.capitalize() for i, header in enumerate(ANOVA_HEADERS)],
            anova_rows(result),
        )
        yield Part(
            "quiet", " ".join([f"A star marks p under {ALPHA}.", *check(result, transformed=True).lines()])
        )
        yield picture(_residuals(result), "Residual plots")
    facts = differences([result.provenance for result in results], [])
    yield from (
        Part("heading", "Provenance"),
        table(["Fact", "Value"], ([name, own] for name, (own, _) in facts.items())),
    )


def write_experiment_page(experiment: Experiment, conclusions: Conclusions, path: Path) -> None:
    write_page(path, f"Trimtab experiment: {experiment.spec.name}", _parts(experiment, conclusions))
