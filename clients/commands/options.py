"""Options that several commands share."""

import contextlib
import re
from collections.abc import Callable, Sequence
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ...core.errors import UserError

if TYPE_CHECKING:
    from ...core.usage import RunFilter

Decorator = Callable[[Any], Any]

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
OUTPUT = click.Path(dir_okay=False, path_type=Path)

as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON value, for scripts.")
html = click.option("--html", type=OUTPUT, help="Write it as one self-contained page.")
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


def together(*decorators: Decorator) -> Decorator:
    """Several options as one decorator. The help lists them in this order."""
    return lambda function: reduce(lambda inner, decorator: decorator(inner), reversed(decorators), function)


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


def _count(_context: click.Context, _option: click.Parameter, count: float | None) -> float | None:
    if count is not None and not 1 <= count < 1e30:
        raise click.BadParameter("give a count, like 2e11.")
    return count


counts = together(
    click.option("--flops", type=float, callback=_count, help="A whole run's floating-point operations."),
    click.option("--bytes", "moved", type=float, callback=_count, help="The bytes that a whole run moves."),
)


def since(help_text: str) -> Decorator:
    return click.option("--since", metavar="TIME", help=help_text)


run_filter = together(
    since("Only runs that started from then: 2026-03-01, '2026-03-01 14:00', today, or 7d or 12h ago."),
    click.option("--until", metavar="TIME", help="Only runs that started before then."),
    click.option("--user", help="Only this user's, by name or uid."),
)


def to_run_filter(since: str | None, until: str | None, user: str | None) -> "RunFilter":
    from ...core.times import parse_time
    from ...core.usage import RunFilter
    from ...core.users import uid_named

    whole = RunFilter()
    start = whole.since if since is None else parse_time(since)
    end = whole.until if until is None else parse_time(until)
    if start > end:
        raise UserError("--since is later than --until; swap them")
    return RunFilter(start, end, None if user is None else uid_named(user))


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


def job(*, required: bool = True) -> Decorator:
    return click.argument("job", required=required, shell_complete=_job_ids)


def run(name: str = "run") -> Decorator:
    """Left out, it is the last. Those that are compared, `a` and `b`, must be named."""
    if name in ("a", "b"):
        return click.argument(name, shell_complete=_run_ids)
    return click.argument(name, default="last", shell_complete=_run_ids)


def interval(help_text: str) -> Decorator:
    def check(_context: click.Context, _option: click.Parameter, seconds: float | None) -> float | None:
        if seconds is not None:
            from ...core.settings import MAX_INTERVAL_SECONDS, MIN_INTERVAL_SECONDS

            if not MIN_INTERVAL_SECONDS <= seconds <= MAX_INTERVAL_SECONDS:
                raise click.BadParameter(
                    f"give from {MIN_INTERVAL_SECONDS:g} to {MAX_INTERVAL_SECONDS:g} seconds."
                )
        return seconds

    return click.option("--interval", type=float, metavar="SECONDS", callback=check, help=help_text)


def tolerance(of_what: str) -> Decorator:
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


def numbers(texts: Sequence[str], what: str, example: str, bare: float | None = None) -> dict[str, float]:
    """Positive ones, from 'a=1,b=2'. A name with no number has the number `bare`, if that is given."""
    words = [word.strip() for text in texts for word in text.split(",")]
    found = pairs(
        [word if "=" in word or bare is None else f"{word}={bare}" for word in words], what, example
    )
    with contextlib.suppress(ValueError):
        if all(0 < float(value) < 1e100 for value in found.values()):
            return {name.strip(): float(value) for name, value in found.items()}
    raise UserError(f"each {what} takes a positive number; write it like {example}")


def pairs(words: Sequence[str], what: str, example: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for word in words:
        key, equals, value = word.partition("=")
        if not key or not equals:
            raise UserError(f"'{word}' is not a {what}; write it like {example}")
        if found.setdefault(key, value) != value:
            raise UserError(f"{what} '{key}' is given twice; keep one")
    return found
