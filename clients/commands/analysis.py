"""`anova`, `select` and `compare`."""

import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ...core.errors import UserError, suggest
from ...core.text import counted
from ..output import progress, replacing, say, show, show_json, show_table, working_on
from . import options

if TYPE_CHECKING:
    from ...analysis.anova import FactorLayout
    from ...experiments.results import Experiment

_DESIGNS = ("factorial", "split-plot", "split-split-plot")


def _listed(_context: click.Context, _option: click.Parameter, texts: Sequence[str]) -> list[str]:
    return [word.strip() for text in texts for word in text.split(",") if word.strip()]


def _design_options(function: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(
        [
            click.option(
                "--factors",
                metavar="A,B",
                multiple=True,
                callback=_listed,
                help="In a split design, from the whole plot's inwards.",
            ),
            click.option("--block", metavar="COLUMN", help="The column that names each row's block."),
            click.option(
                "--design", type=click.Choice(_DESIGNS, case_sensitive=False), help="[default: factorial]"
            ),
            click.option(
                "--whole-plot",
                metavar="A,B",
                multiple=True,
                callback=_listed,
                help="The factors that are set for a whole plot. [default: the first]",
            ),
            click.option(
                "--sub-plot",
                metavar="C,D",
                multiple=True,
                callback=_listed,
                help="Those for a sub-plot of a split-split plot. [default: the second]",
            ),
            click.option(
                "--order", type=click.IntRange(1), help="The most factors in one interaction. [default: all]"
            ),
            click.option("--where", metavar="COLUMN=VALUE", multiple=True, help="Only these rows."),
        ]
    ):
        function = option(function)
    return function


def _named(design: dict[str, Any]) -> list[str]:
    """The columns in those options."""
    return [*design["factors"], *design["whole_plot"], *design["sub_plot"], *filter(None, [design["block"]])]


def _layout(
    experiment: "Experiment | None",
    factors: list[str],
    block: str | None,
    design: str | None,
    order: int | None,
    whole_plot: list[str],
    sub_plot: list[str],
) -> "FactorLayout":
    """An experiment knows its own."""
    from ...analysis.anova import FactorLayout
    from ...experiments.designs import layout

    if whole_plot or sub_plot:
        if not whole_plot or design not in (None, _DESIGNS[2 if sub_plot else 1]):
            raise UserError("a split plot takes --whole-plot, and a split-split plot --sub-plot as well")
        outer = {name.casefold() for name in (*whole_plot, *sub_plot)}
        inner = [name for name in factors if name.casefold() not in outer]
        plots = [len(names) for names in (whole_plot, sub_plot) if names]
        return FactorLayout([*whole_plot, *sub_plot, *inner], block or (experiment and "block"), plots, order)
    if experiment and not design and (not factors or set(factors) == set(layout(experiment.spec).factors)):
        own = layout(experiment.spec)
        return own._replace(
            block=block or (own.block if experiment.spec.blocks > 1 else None), order=order or own.order
        )
    if experiment and experiment.spec.blocks > 1:
        block = block or "block"
    return FactorLayout(factors, block, [1] * _DESIGNS.index(design or "factorial"), order)


@click.command()
@click.argument("table")
@click.option("--response", metavar="COLUMN", help="What was measured. An experiment has its own.")
@_design_options
@click.option(
    "--type", "ss_type", type=click.IntRange(1, 3), default=2, help="Of the sums of squares. [default: 2]"
)
@click.option(
    "--transform",
    type=click.Choice(["log", "sqrt", "inverse", "none"], case_sensitive=False),
    help="[default: none, or log for an experiment, as in its report]",
)
@click.option(
    "--posthoc",
    metavar="TESTS",
    multiple=True,
    callback=_listed,
    help="Any of lsd,duncan,snk,tukey,scheffe, or all.",
)
@click.option(
    "--contrast",
    "contrasts",
    metavar="'A: x, y vs z'",
    multiple=True,
    help="Or with weights: 'A: x=1, z=-1'.",
)
@click.option(
    "--alpha", type=click.FloatRange(1e-6, 0.5), default=0.05, help="For those two. [default: 0.05]"
)
@options.as_json
def anova(
    table: str,
    response: str | None,
    where: Sequence[str],
    ss_type: int,
    transform: str | None,
    posthoc: list[str],
    contrasts: Sequence[str],
    alpha: float,
    as_json: bool,
    **design: Any,
) -> None:
    """Say which factors matter, by analysis of variance.

    TABLE is a CSV or .xlsx file, the output of a benchmark tool, or an experiment's name.

    \b
    Example:
      trimtab anova runs.csv --response time --factors flags,threads --block day --posthoc tukey
    """
    from ...analysis import posthoc as tests
    from ...analysis.anova import analyse
    from ...analysis.cautions import cautions
    from ...analysis.conclusions import usual_transform, varying
    from ...analysis.residuals import check
    from ...reports.study.statistics import ANOVA_HEADERS, anova_rows, describe_anova
    from ..inputs import open_table

    methods = [word.lower().replace("é", "e") for word in posthoc]
    if unknown := [word for word in methods if word not in (*tests.METHODS, "all")]:
        raise UserError(f"'{unknown[0]}' is no post hoc test; {suggest(unknown[0], tests.METHODS)}")
    methods = tests.METHODS if "all" in methods else list(dict.fromkeys(methods))
    conditions = options.conditions(where)
    data, experiment = open_table(table, [*filter(None, [response]), *_named(design), *conditions])
    layout = _layout(experiment, **design)
    response = response or (next(iter(experiment.spec.responses)) if experiment else data.origin.response)
    if not response or not layout.factors:
        missing = "--factors" if response else "--response" if layout.factors else "--response and --factors"
        raise UserError(f"give {missing}, from among: {', '.join(data.columns[:30])}")
    data = data.where(conditions)
    if experiment:  # as its report does
        transform = transform or usual_transform(data, response)
        if (varied := varying(data, layout)).factors:
            layout = varied
    if transform == "none":
        transform = None
    with working_on(Path(table)):
        result = analyse(
            data, response, layout, ss_type=ss_type, transform=transform, lenient=bool(experiment)
        )
        checks = check(result, transformed=bool(transform))
    notes = [*data.notes, *result.notes, *cautions(data, response, layout)]
    compared = {}
    for factor in result.model.factors[: len(layout.factors)] if methods else ():
        if len(factor.levels) > tests.MAX_LEVELS:
            notes.append(
                f"'{factor.name}' has more than the limit of {tests.MAX_LEVELS} levels for post hoc tests."
            )
        elif factor.name in result.terms and factor.name not in result.confounded_with_block:
            compared[factor.name] = tests.posthoc(result, factor.name, methods, alpha)
    planned = [tests.contrast(result, text, alpha) for text in contrasts]
    for note in notes:
        say(f"trimtab: {note}")
    if as_json:
        more = {"ss_type": ss_type, "transform": transform, "posthoc": compared, "contrasts": planned}
        show_json(describe_anova(result) | more | {"residuals": checks._asdict(), "notes": notes})
        return
    subject = f"{transform} of {result.response}" if transform else result.response
    kind = "" if result.balanced else f", unbalanced, with Type {'I' * ss_type} sums of squares"
    show(f"{subject}: {counted(len(result.y), 'row')}{kind}", "")
    show_table(ANOVA_HEADERS, anova_rows(result), cut=False)
    show(
        "",
        *(
            f"{name} is confounded with the blocks, and is tested between them."
            for name in result.confounded_with_block
        ),
        *checks.lines(),
    )
    for name, found in compared.items():
        show("", f"Levels of {name} that share a letter do not differ:")
        rows = (
            [level, f"{mean:.6g}", found["n"][level], *(found[m]["groups"][level] for m in methods)]
            for level, mean in found["means"].items()
        )
        show_table(["LEVEL", "MEAN", "N", *map(str.upper, methods)], rows, cut=False)
    for one in planned:
        show(
            "",
            f"{one['contrast']}: {one['estimate']:.4g} ({1 - alpha:.0%} interval {one['low']:.4g}"
            f" to {one['high']:.4g}), p = {one['p']:.2g}",
        )


@click.command()
@click.argument("table")
@click.option(
    "--method",
    type=click.Choice(["entropy", "svd"], case_sensitive=False),
    default="entropy",
    show_default=True,
)
@click.option(
    "--normalise",
    type=click.Choice(["unit", "minmax", "log", "none"], case_sensitive=False),
    default="unit",
    show_default=True,
)
@click.option(
    "--response",
    metavar="COLUMN",
    help="The run time, to correlate with. [default: one named time or seconds]",
)
@click.option("--count", type=click.IntRange(1), help="How many to select. [default: the dimension]")
@click.option("--ignore", metavar="A,B", multiple=True, callback=_listed, help="Columns that are no metrics.")
@_design_options
@click.option(
    "--settings",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write agents' settings that keep the selected metrics tight.",
)
@options.as_json
def select(
    table: str, method: str, normalise: str, response: str | None, count: int | None, ignore: list[str],
    where: Sequence[str], settings: Path | None, as_json: bool, **design: Any,
) -> None:  # fmt: skip
    """Choose the few metrics that describe a set of runs.

    With factors, it also says which factor moves which metric.

    \b
    Example:
      trimtab select runs.csv --method svd --factors flags,threads
    """
    from ...analysis import selection
    from ...reports.study.statistics import effect_lines, selection_lines, tight_settings
    from ..inputs import open_table

    named = _named(design)
    data, experiment = open_table(table, [*named, *filter(None, [response])])
    data = data.where(options.conditions(where))
    layout = _layout(experiment, **design)
    response = response or data.origin.response
    found = selection.select(
        data,
        response,
        method,
        normalise,
        [*named, *ignore],
        count,
        lambda steps: progress(steps, "Selecting", len(steps)),
    )
    notes = [*data.notes, *found.notes]
    effects = selection.effects_on(data, found.selected, layout, notes) if layout.factors else []
    if settings:
        text = tight_settings(found.selected)
        with replacing(settings) as file:
            file.write(text.encode())
        notes.append(f"Wrote {settings}, for `trimtab agent --config`.")
    for note in notes:
        say(f"trimtab: {note}")
    if as_json:
        show_json(found._asdict() | {"effects": effects, "notes": notes})
    else:
        show(*selection_lines(found), *effect_lines(effects))


@click.command()
@options.run("a")
@options.run("b")
@click.option(
    "--margin",
    type=click.FloatRange(0, 10, min_open=True),
    default=0.1,
    help="The share by which experiments' times may differ. [default: 0.1]",
)
@options.as_json
def compare(a: str, b: str, margin: float, as_json: bool) -> None:
    """Say how much longer B takes than A, and what differed between their systems.

    Each is a run, or KEY=VALUE for all runs with that tag. Or both are experiments, or packs of them.

    \b
    Example:
      trimtab compare build=old build=new
      trimtab compare matvec matvec-2
    """
    from ...experiments.reproduction import compare_experiments
    from ...reports.study.conclusions import comparison_lines
    from ...reports.study.run_comparison import compare_runs
    from ..inputs import open_run_sets
    from .experiment import is_experiment, opened

    if is_experiment(a) or is_experiment(b):
        with contextlib.ExitStack() as stack:
            found = compare_experiments(
                stack.enter_context(opened(a)), stack.enter_context(opened(b)), margin
            )
    else:
        found = compare_runs(*open_run_sets(a, b))
    if as_json:
        show_json(found)
    else:
        show(*comparison_lines(found))
