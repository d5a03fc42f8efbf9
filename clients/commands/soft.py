"""`query`, `rank` and `similar`."""

from collections.abc import Callable, Sequence
from math import isfinite
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ...core.errors import UserError
from ...core.text import counted, series
from ..output import say, show, show_json, show_table
from . import options

if TYPE_CHECKING:
    from ...analysis.data import Data
    from ...core.samples import Floats

MAX_SIMILAR = 2000


def _table_options(function: Callable[..., None]) -> Callable[..., None]:
    for option in (
        options.as_json,
        click.option(
            "--curve",
            type=click.Choice(["linear", "s"], case_sensitive=False),
            default="linear",
            help="How a value becomes a score. [default: linear]",
        ),
        click.option(
            "--of",
            "kind",
            type=click.Choice(["threads", "processes", "ranks", "regions"], case_sensitive=False),
            help="A run's rows. [default: the first of these that has the columns]",
        ),
    ):
        function = option(function)
    return function


def _open(name: str, kind: str | None, needed: Sequence[str]) -> "Data":
    from ...experiments.results import experiment_names
    from ...store.format import SUFFIX
    from ..run_tables import KINDS, run_table
    from ..runs import open_run
    from ..statistics import open_table

    if (
        name in experiment_names()
        or ("." in name and not name.endswith(SUFFIX))
        or (Path(name).is_file() and not name.endswith(SUFFIX))
    ):
        data = open_table(name, needed)[0]
    else:
        with open_run(name, samples=False) as run:
            tables = [table for own in ([kind] if kind else KINDS) if len(table := run_table(run, own))]
        if not tables:
            raise UserError(
                f"run {name} has recorded no {kind or 'tasks'}; it may be too short, or still running"
            )
        data = max(tables, key=lambda table: sum(map(table.has, needed)))
    for note in data.notes:
        say(f"trimtab: {note}")
    return data


def _names(data: "Data") -> list[str]:
    """What tells each row from the others."""
    measured = data.numeric_columns()
    naming = [
        name
        for name in data.columns
        if name not in measured and not (name in ("rank", "kind") and data.columns[0] in ("task", "region"))
    ]
    cells = zip(*(data.texts(name) for name in naming[:6]), strict=True)
    return (
        [" ".join(filter(None, own)) for own in cells]
        if naming
        else [f"line {line}" for line in data.table.lines]
    )


def _number(value: float) -> float | None:
    return value if isfinite(value) else None


@click.command()
@click.argument("table", metavar="TABLE|RUN")
@click.argument("expression")
@click.option("--rules", type=options.FILE, help="Its inputs' terms hold for the columns of those names.")
@click.option("--top", type=click.IntRange(1), help="Only this many rows. [default: 20, or all with --json]")
@_table_options
def query(
    table: str,
    expression: str,
    rules: Path | None,
    top: int | None,
    kind: str | None,
    curve: str,
    as_json: bool,
) -> None:
    """Ask in words which rows, threads, ranks or regions fit.

    The terms are low, medium and high, beside the largest value. The hedges are not, very, extremely and
    slightly.

    \b
    Example:
      trimtab query last '(wait/cpu is very high) and (time is high)'
    """
    import numpy as np

    from ...analysis.query import Query
    from ...rules.loader import load_rules

    data = _open(table, kind, (asked := Query(expression)).columns)
    degrees = asked.degrees(data, curve, load_rules(rules).inputs if rules else {})
    order = np.argsort(-degrees, kind="stable")[: top or (None if as_json else 20)].tolist()
    if as_json:
        columns: dict[str, Sequence[Any]] = {name: data.texts(name) for name in data.columns}
        columns |= {
            name: [*map(_number, values.tolist())] for name, values in data.measurements(lenient=True).items()
        }
        show_json(
            [
                {name: cells[i] for name, cells in columns.items()} | {"degree": float(degrees[i])}
                for i in order
            ]
        )
    elif degrees.max() > 0:
        names, values = _names(data), [data.numbers(name) for name in asked.columns]
        rows = (
            [f"{degrees[i]:.3f}", *(f"{own[i]:.4g}" for own in values), names[i]]
            for i in order
            if degrees[i] > 0
        )
        show_table(["DEGREE", *asked.columns, ""], rows)
    else:
        say(f"None of the {counted(len(data), 'row')} fits at all.")


def _scores(data: "Data", metrics: Sequence[str], curve: str) -> tuple[list[str], "Floats"]:
    import numpy as np

    from ...analysis.soft import score

    columns = {data.name(name): data.numbers(name) for name in metrics} or {
        n: v for n, v in data.measurements().items() if np.nan_to_num(v).any()
    }
    if not columns:
        raise UserError(f"{data.table.path} has no column of numbers; check its separator and its header")
    return list(columns), np.column_stack([score(values, curve) for values in columns.values()])


def _positive(words: Sequence[str], what: str) -> dict[str, float]:
    pairs = [
        word.strip().rpartition("=") if "=" in word else (word.strip(), "", "1")
        for text in words
        for word in text.split(",")
    ]
    try:
        if all(0 < float(number) < 1e100 for *_, number in pairs):
            return {name: float(number) for name, _, number in pairs}
    except ValueError:
        pass
    raise UserError(f"each {what} must be a positive number; write it like time=2")


@click.command()
@click.argument("table", metavar="TABLE|RUN")
@click.option("--by", metavar="METRIC[=WEIGHT],...", multiple=True, help="[default: every metric, alike]")
@click.option(
    "--threshold",
    "thresholds",
    metavar="METRIC=VALUE",
    multiple=True,
    help="Name the bottlenecks past this, and the near misses.",
)
@click.option("--top", type=click.IntRange(1), help="Only this many rows. [default: 20, or all with --json]")
@_table_options
def rank(
    table: str,
    by: Sequence[str],
    thresholds: Sequence[str],
    top: int | None,
    kind: str | None,
    curve: str,
    as_json: bool,
) -> None:
    """Score and rank rows, threads, ranks or regions, and find bottlenecks.

    \b
    Example:
      trimtab rank last --of regions --by time=2,imbalance --threshold time=1.5
    """
    import numpy as np

    from ...analysis import soft

    weights, limits = _positive(by, "weight"), _positive(thresholds, "threshold")
    data = _open(table, kind, [*weights, *limits])
    metrics, scores = _scores(data, [*(weights or limits)], curve)
    ranks, names = (
        soft.rank(scores, np.array([*weights.values()][: len(metrics)] or [1.0] * len(metrics))),
        _names(data),
    )
    classes, severities = (
        soft.degrees(ranks, soft.TERMS),
        {name: soft.severities(data.numbers(name), limit) for name, limit in limits.items()},
    )
    found: list[dict[str, Any]] = [
        {
            "name": names[i],
            "rank": float(ranks[i]),
            "scores": dict(zip(metrics, map(_number, scores[i].tolist()), strict=True)),
            "classes": {term: float(own[i]) for term, own in classes.items() if own[i] > 0},
            "bottlenecks": {name: own[i] for name, own in severities.items() if own[i]},
        }
        for i in np.argsort(-ranks, kind="stable")[: top or (None if as_json else 20)].tolist()
    ]
    if as_json:
        show_json(found)
        return

    def words(terms: dict[str, float]) -> str:
        return ", ".join(f"{term} {degree:.2f}" for term, degree in terms.items())

    rows = (
        [
            f"{one['rank']:.3f}",
            words(one["classes"]),
            *(words(one["bottlenecks"].get(name, {})) for name in limits),
            one["name"],
        ]
        for one in found
    )
    show_table(["SCORE", "CLASSES", *(f"BOTTLENECK IN {name}" for name in limits), ""], rows)


@click.command()
@click.argument("table", metavar="TABLE|RUN")
@click.option("--by", metavar="METRIC,...", multiple=True, help="[default: every metric]")
@click.option("--factor", metavar="COLUMN", help="Compare this factor's levels, by their mean scores.")
@click.option(
    "--clusters", "count", type=click.IntRange(2, 50), help="How many. [default: those that fit best]"
)
@options.html
@_table_options
def similar(
    table: str,
    by: Sequence[str],
    factor: str | None,
    count: int | None,
    html: Path | None,
    kind: str | None,
    curve: str,
    as_json: bool,
) -> None:
    """Say which rows, threads, regions or levels are alike, and cluster them.

    \b
    Example:
      trimtab similar last --of ranks --html ranks.html
      trimtab similar matvec --factor flags --by time
    """
    import numpy as np

    from ...analysis import soft

    wanted = [word.strip() for text in by for word in text.split(",")]
    data = _open(table, kind, [*wanted, *filter(None, [factor])])
    data.labels.update(map(data.name, filter(None, [factor])))
    (metrics, scores), names = _scores(data, wanted, curve), _names(data)
    if factor:
        levels, known = data.factor(factor), ~np.isnan(scores)
        sums = [
            np.column_stack([np.bincount(levels.codes, column) for column in own.T])
            for own in (np.nan_to_num(scores), known)
        ]
        names, scores = levels.levels, sums[0] / np.maximum(sums[1], 1)
    if not 1 < len(names) <= MAX_SIMILAR:
        raise UserError(
            f"there are {counted(len(names), 'row')} to compare, and it takes from 2 to"
            f" {MAX_SIMILAR:,}; try --factor or --of"
        )
    matrix, (_, degrees) = soft.similarity(scores), soft.clusters(scores, count)
    members = [
        sorted(np.flatnonzero(degrees.argmax(axis=1) == i).tolist(), key=(-own).__getitem__)
        for i, own in enumerate(degrees.T)
    ]
    most, least = (
        np.unravel_index(pick(np.where(np.eye(len(names)), np.nan, matrix)), matrix.shape)
        for pick in (np.nanargmax, np.nanargmin)
    )
    lines = [
        f"By {series(metrics, 6)}.",
        *(
            f"Cluster {i + 1}: {series([f'{names[j]} ({degrees[j, i]:.2f})' for j in own], 6)}"
            for i, own in enumerate(members)
            if own
        ),
        *(
            f"{which} alike: {names[i]} and {names[j]} ({matrix[i, j]:.3f})."
            for which, (i, j) in (("Most", most), ("Least", least))
        ),
    ]
    if html:
        from ..pages.model_pages import write_similarity_page

        order = [i for own in members for i in own]
        write_similarity_page(
            html, str(data.table.path), [names[i] for i in order], matrix[np.ix_(order, order)], lines
        )
        say(f"Wrote {html}")
    if as_json:
        show_json(
            {
                "names": names,
                "metrics": metrics,
                "similarity": matrix.round(6).tolist(),
                "degrees": degrees.round(6).tolist(),
            }
        )
    else:
        show(*lines)
