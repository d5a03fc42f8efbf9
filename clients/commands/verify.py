"""`verify`."""

import re
from pathlib import Path

import click

from ...core.errors import UserError
from ..output import say, show, show_json
from . import options


@click.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "--runs", default=3, show_default=True, type=click.IntRange(1, 1000), help="How many shrunk runs."
)
@click.option(
    "--file", "files", multiple=True, type=click.Path(dir_okay=False, path_type=Path),
    help="Also compare this file, which the command writes.",
)  # fmt: skip
@click.option(
    "--ignore", metavar="REGEX", multiple=True, help="Leave out the lines that match, such as timings."
)
@click.option(
    "--tolerance", default=1e-9, show_default=True, type=click.FloatRange(0, 1),
    help="The relative difference between numbers that counts as rounding.",
)  # fmt: skip
@options.as_json
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def verify(
    command: tuple[str, ...],
    runs: int,
    files: tuple[Path, ...],
    ignore: tuple[str, ...],
    tolerance: float,
    as_json: bool,
) -> int:
    """Check whether a command gives the same answer when its OpenMP teams are shrunk.

    It runs the command twice as it is, and then with each parallel region given a random number of threads.
    Use a short case whose files may be overwritten. The exit status is 0 only if every answer agrees.

    \b
    Example:
      trimtab verify --file result.dat -- ./solver small.in
    """
    from ...daemon.supervisor.verify import verify_command

    try:
        patterns = [re.compile(pattern.encode()) for pattern in ignore]
    except re.error as error:
        raise UserError(f"--ignore takes a regular expression, but {error}") from None
    outcome = verify_command(
        command, runs, files, patterns, tolerance, lambda title: say(f"trimtab: {title}")
    )
    if as_json:
        show_json(outcome._asdict() | {"safe": outcome.safe})
    else:
        show(outcome.text, *(f"  {path}" for path in outcome.libraries))
    return 0 if outcome.safe else 1
