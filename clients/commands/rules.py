"""`rules eval`, `rules check` and `rules show`."""

import csv
import math
import sys
from pathlib import Path

import click

from ...core.text import counted, spreadsheet_cell
from ..output import show, show_json
from . import options

ROWS_AT_ONCE = 4096


@click.group()
def rules() -> None:
    """Try, check and copy fuzzy rule files.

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
    import numpy as np

    from ...core.tables import read_table
    from ...rules.engine import Engine
    from ...rules.loader import load_rules

    base = load_rules(rule_file)
    table = read_table(input_file, list(base.inputs))
    inputs = np.array(table.numbers(list(base.inputs))).reshape(len(base.inputs), -1)
    engine = Engine(base)
    blocks = np.array_split(inputs, inputs.shape[1] // ROWS_AT_ONCE + 1, axis=1)
    outputs = np.concatenate([engine.infer(block).outputs for block in blocks], axis=1)

    # Other columns, such as a label, pass through. One named like an output is replaced by it.
    at = {
        table.position(name): (name, values.tolist())
        for name, values in zip(base.inputs, inputs, strict=True)
    }
    replaced = {name.casefold() for name in base.outputs}
    columns = [
        at.get(i) or (title, [row[i] for row in table.rows])
        for i, title in enumerate(table.header)
        if i in at or (title.casefold() not in replaced and (title or any(row[i] for row in table.rows)))
    ]
    columns += [
        (name, [float(f"{v:.7g}") for v in row]) for name, row in zip(base.outputs, outputs, strict=True)
    ]
    titles, rows = [title for title, _ in columns], zip(*(cells for _, cells in columns), strict=True)
    if as_json:
        show_json([dict(zip(titles, map(_json_value, row), strict=True)) for row in rows])
    else:
        csv.writer(sys.stdout, lineterminator="\n").writerows(map(_cell, row) for row in (titles, *rows))


def _json_value(value: float | str) -> float | str | None:
    return value if isinstance(value, str) or math.isfinite(value) else None


def _cell(value: float | str) -> str:
    if isinstance(value, str):
        return spreadsheet_cell(value)
    return "" if math.isnan(value) else repr(value).removesuffix(".0")


@rules.command()
@click.argument("rule_file", metavar="[RULES.yaml]", type=options.FILE, required=False)
@options.as_json
def check(rule_file: Path | None, as_json: bool) -> None:
    """Check a rule file, or the shipped one. An error names its line, and the exit status is then 2.

    \b
    Example:
      trimtab rules check mine.yaml
    """
    from ...rules.check import warnings
    from ...rules.loader import load_rules
    from ...rules.shipped import SHIPPED

    base = load_rules(rule_file or SHIPPED)
    found = warnings(base)
    sizes = {"inputs": len(base.inputs), "outputs": len(base.outputs), "rules": len(base.rules)}
    if as_json:
        show_json(sizes | {"warnings": [{"line": line, "text": text} for line, text in found]})
        return
    name = rule_file or "The shipped rule file"
    described = ", ".join(counted(size, noun[:-1]) for noun, size in sizes.items())
    show(*(f"{name}, line {line}: warning: {text}" for line, text in found), f"{name} is valid: {described}.")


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
