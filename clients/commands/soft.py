"""`query`, `rank` and `similar`."""

from collections.abc import Sequence
from math import isfinite
from pathlib import Path
from typing import Any

import click

from ...core.errors import UserError
from ...core.text import counted, series
from ..output import say, show, show_json, show_table
from . import options

MAX_SIMILAR = 2000

_top = click.option(
    "--top", type=click.IntRange(1), help="Only this many rows. [default: 20, or all with --json]"
)


_table_options = options.together(
    click.option(
        "--of",
        "kind",
        type=click.Choice(["threads", "processes", "ranks", "regions"], case_sensitive=False),
        help="A run's rows. [default: the first of these that has the columns]",
    ),
    click.option(
        "--curve",
        type=click.Choice(["linear", "s"], case_sensitive=False),
        default="linear",
        help="How a value becomes a score. [default: linear]",
    ),
    options.as_json,
)


def _number(value: float) -> float | None:
    return value if isfinite(value) else None


@click.command()
@click.argument("table", metavar="TABLE|RUN")
@click.argument("expression")
@click.option("--rules", type=options.FILE, help="Its inputs' terms hold for the columns of those names.")
@_top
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

    from ...analysis import soft
    from ...analysis.query import Query
    from ...rules.loader import load_rules
    from ..inputs import open_rows

    data = open_rows(table, kind, (asked := Query(expression)).columns)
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
        names, values = soft.row_names(data), [data.numbers(name) for name in asked.columns]
        rows = (
            [f"{degrees[i]:.3f}", *(f"{own[i]:.4g}" for own in values), names[i]]
            for i in order
            if degrees[i] > 0
        )
        show_table(["DEGREE", *asked.columns, ""], rows)
    else:
        say(f"None of the {counted(len(data), 'row')} fits at all.")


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
@_top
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
    from ..inputs import open_rows

    weights = options.numbers(by, "weight", "time=2", bare=1)
    limits = options.numbers(thresholds, "threshold", "time=2", bare=1)
    data = open_rows(table, kind, [*weights, *limits])
    metrics, scores = soft.scores_of(data, [*(weights or limits)], curve)
    ranks = soft.rank(scores, np.array([*weights.values()][: len(metrics)] or [1.0] * len(metrics)))
    names = soft.row_names(data)
    classes = soft.degrees(ranks, soft.TERMS)
    severities = {name: soft.severities(data.numbers(name), limit) for name, limit in limits.items()}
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
    from ..inputs import open_rows

    wanted = [word.strip() for text in by for word in text.split(",")]
    data = open_rows(table, kind, [*wanted, *filter(None, [factor])])
    data.labels.update(map(data.name, filter(None, [factor])))
    (metrics, scores), names = soft.scores_of(data, wanted, curve), soft.row_names(data)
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
        from ...reports.html.model_pages import write_similarity_page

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
