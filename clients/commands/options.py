"""Options that several commands share."""

from collections.abc import Sequence
from pathlib import Path

import click

from ...core.errors import UserError

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)

as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON value, for scripts.")
html = click.option(
    "--html", type=click.Path(dir_okay=False, path_type=Path), help="Write it as one self-contained page."
)
bounds = click.option(
    "--bounds",
    is_flag=True,
    help="Add each task's class and role, the chosen metrics, and each value's bound.",
)


def _job_ids(_context: click.Context, _parameter: click.Parameter, begun: str) -> list[str]:
    from ..remote import live_jobs

    return [
        key
        for key in ("last", *(live.job.key for live in live_jobs(lambda _: None)))
        if key.startswith(begun)
    ]


def _run_ids(_context: click.Context, _parameter: click.Parameter, begun: str) -> list[str]:
    from ...core.paths import runs_folder
    from ...store.folder import id_of, run_paths

    return [key for key in ("last", *map(id_of, run_paths(runs_folder())[::-1])) if key.startswith(begun)][
        :50
    ]


def job(*, required: bool = True):  # noqa: ANN201
    return click.argument("job", required=required, shell_complete=_job_ids)


def run(name: str = "run"):  # noqa: ANN201
    return click.argument(name, shell_complete=_run_ids)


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
