"""`rules eval`, `rules check` and `rules show`."""

import csv
import math
import sys
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import click

from ...core.errors import UserError
from ...core.text import counted, spreadsheet_cell
from ..output import replacing, show, show_json, working_on
from . import options, rule_runs

ROWS_AT_ONCE = 4096


@click.group()
def rules() -> None:
    """Try, check, replay and learn fuzzy rule files.

    \b
    Example:
      trimtab rules show > mine.yaml
      trimtab rules check mine.yaml
    """


@rules.command("eval")
@click.argument("rule_file", metavar="RULES.yaml", type=options.FILE)
@click.argument("input_file", metavar="INPUTS.csv", type=options.FILE)
@options.as_json
def evaluate(rule_file: Path, input_file: Path, as_json: bool) -> None:
    """Print the input columns, then the outputs, as CSV. An empty cell means that no rule fired.

    \b
    Example:
      trimtab rules eval examples/relief.yaml examples/relief.csv
    """
    from ...core.tables import read_table
    from ...rules.engine import Engine
    from ...rules.loader import load_rules

    base = load_rules(rule_file)
    with working_on(input_file):
        table = read_table(input_file, list(base.inputs))
        inputs, engine = table.numbers(list(base.inputs)), Engine(base)
    # Other columns, such as a label, pass through. One named like an output is replaced by it.
    parsed = {table.position(name): (name, values) for name, values in zip(base.inputs, inputs, strict=True)}
    replaced = {name.casefold() for name in base.outputs}
    columns = [
        parsed.get(i) or (title, table.rows[:, i])
        for i, title in enumerate(table.header)
        if i in parsed or (title.casefold() not in replaced and (title or (table.rows[:, i] != "").any()))
    ]
    titles = [*(title for title, _ in columns), *base.outputs]

    def rows() -> Iterator[tuple[float | str, ...]]:
        for start in range(0, len(table.rows), ROWS_AT_ONCE):
            block = slice(start, start + ROWS_AT_ONCE)
            outputs = engine.infer(inputs[:, block]).outputs.tolist()
            rounded = ([float(f"{value:.7g}") for value in row] for row in outputs)
            yield from zip(*(cells[block].tolist() for _, cells in columns), *rounded, strict=True)

    if as_json:
        show_json([dict(zip(titles, map(_json_value, row), strict=True)) for row in rows()])
    else:
        csv.writer(sys.stdout, lineterminator="\n").writerows(
            map(_cell, row) for row in chain([titles], rows())
        )


def _json_value(value: float | str) -> float | str | None:
    return value if isinstance(value, str) or math.isfinite(value) else None


def _cell(value: float | str) -> str:
    if isinstance(value, str):
        return spreadsheet_cell(value)
    return "" if math.isnan(value) else repr(value).removesuffix(".0")


@rules.command()
@click.argument("rule_file", metavar="[RULES.yaml]", type=options.FILE, required=False)
@click.option(
    "--plot", type=click.Path(dir_okay=False, path_type=Path),
    help="Draw the terms and control surfaces in this .png, .svg or .pdf file.",
)  # fmt: skip
@click.option("--rule", "outputs", metavar="OUTPUT", multiple=True, help="Draw only this output.")
@click.option("--strict", is_flag=True, help="Exit with status 1 if there is any warning.")
@options.as_json
def check(
    rule_file: Path | None, plot: Path | None, outputs: tuple[str, ...], strict: bool, as_json: bool
) -> None:
    """Check a rule file, or the shipped one, for gaps, conflicts, dead rules and unknown metrics.

    An error names its line, and the exit status is then 2.

    \b
    Example:
      trimtab rules check mine.yaml --plot mine.png
    """
    from ...rules.check import doubts
    from ...rules.loader import load_rules
    from ...rules.shipped import SHIPPED

    base = load_rules(rule_file or SHIPPED)
    if outputs and not plot:
        raise UserError("--rule chooses what --plot draws; give --plot FILE too")
    if plot:
        from ...reports.study.rule_plots import plot_rules

        picture = plot_rules(base, outputs, plot)
        with replacing(plot) as file:
            file.write(picture)
    found = doubts(base)
    sizes = {"inputs": len(base.inputs), "outputs": len(base.outputs), "rules": len(base.rules)}
    if as_json:
        show_json(sizes | {"warnings": [doubt._asdict() for doubt in found]})
    else:
        name = rule_file or "The shipped rule file"
        described = ", ".join(counted(size, noun[:-1]) for noun, size in sizes.items())
        warned = f", with {counted(len(found), 'warning')}" if found else ""
        lines = (f"{name}, line {doubt.line}: warning: {doubt.text}" for doubt in found)
        show(*lines, f"{name} is valid{warned}: {described}.")
    if strict and found:
        sys.exit(1)


rules.add_command(rule_runs.replay)
rules.add_command(rule_runs.learn)


@rules.command("show")
@click.option("--shrinkable", is_flag=True, help="Print the shipped list of regions that may be shrunk.")
def show_shipped(shrinkable: bool) -> None:
    """Print the shipped rule file, as a start for your own.

    \b
    Example:
      trimtab rules show > mine.yaml
    """
    from ...actuators.shrinkable import SHIPPED as SHIPPED_LIST
    from ...rules.shipped import SHIPPED

    sys.stdout.buffer.write((SHIPPED_LIST if shrinkable else SHIPPED).read_bytes())
