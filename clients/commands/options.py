"""Options that several commands share."""

from collections.abc import Sequence
from pathlib import Path

import click

from ...core.errors import UserError

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)

as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON value, for scripts.")
bounds = click.option(
    "--bounds",
    is_flag=True,
    help="Add each task's class and role, the chosen metrics, and each value's bound.",
)


def interval(help_text: str):  # noqa: ANN201 - the type of click's decorators is private
    def check(_context: click.Context, _option: click.Parameter, seconds: float | None) -> float | None:
        if seconds is not None:
            from ...core.settings import MAX_INTERVAL_SECONDS, MIN_INTERVAL_SECONDS

            if not MIN_INTERVAL_SECONDS <= seconds <= MAX_INTERVAL_SECONDS:
                raise click.BadParameter(
                    f"give from {MIN_INTERVAL_SECONDS:g} to {MAX_INTERVAL_SECONDS:g} seconds."
                )
        return seconds

    return click.option("--interval", type=float, metavar="SECONDS", callback=check, help=help_text)


def tolerance(of_what: str):  # noqa: ANN201
    return click.option(
        "--tolerance", "tolerances", metavar="[METRIC=]SHARE", multiple=True,
        help=f"How far a recorded value may be from the truth, as a share of its metric's {of_what}. "
        "0 is lossless. [default: 0.05]",
    )  # fmt: skip


def pairs(words: Sequence[str], what: str, example: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for word in words:
        key, equals, value = word.partition("=")
        if not key or not equals:
            raise UserError(f"'{word}' is not a {what}; write it like {example}")
        if found.setdefault(key, value) != value:
            raise UserError(f"{what} '{key}' is given twice; keep one")
    return found
