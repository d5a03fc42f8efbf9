"""Options that several commands share."""

import contextlib
import re
from collections.abc import Callable, Sequence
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


profile = click.option(
    "--machine",
    "profile",
    metavar="PROFILE",
    help="A name or a file from `trimtab machine`. [default: the host's]",
)


def _two_times(
    _context: click.Context, _option: click.Parameter, text: str | None
) -> tuple[float, float] | None:
    if text is None:
        return None
    with contextlib.suppress(ValueError):
        overlapping, loads = map(float, text.split(","))
        if 0 < overlapping < 1e9 and 0 <= loads < 1e9:
            return overlapping, loads
    raise click.BadParameter("give two numbers of cycles, like 640,360.")


in_core = click.option(
    "--in-core", metavar="T_OL,T_nOL", callback=_two_times,
    help="A stencil's cycles for 8 updates. [default: measured in a cache]",
)  # fmt: skip


def counts(function: Callable[..., None]) -> Callable[..., None]:
    def finite(_context: click.Context, _option: click.Parameter, count: float | None) -> float | None:
        if count is not None and not 1 <= count < 1e30:
            raise click.BadParameter("give a count, like 2e11.")
        return count

    moved = click.option(
        "--bytes", "moved", type=float, callback=finite, help="The bytes that a whole run moves."
    )
    return click.option("--flops", type=float, callback=finite, help="Its floating-point operations.")(
        moved(function)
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
    """Left out, it is the last. Those that are compared, `a` and `b`, must be named."""
    default = {"default": "last"} if name in ("run", "job") else {}
    return click.argument(name, shell_complete=_run_ids, **default)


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


def conditions(words: Sequence[str]) -> dict[str, str]:
    """From --where. One word may hold several, as a report prints a setting: 'flags=-O2, threads=2'."""
    return pairs(
        [part for word in words for part in re.split(r",\s*(?=\w+=)", word)], "condition", "size=100"
    )


def pairs(words: Sequence[str], what: str, example: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for word in words:
        key, equals, value = word.partition("=")
        if not key or not equals:
            raise UserError(f"'{word}' is not a {what}; write it like {example}")
        if found.setdefault(key, value) != value:
            raise UserError(f"{what} '{key}' is given twice; keep one")
    return found
