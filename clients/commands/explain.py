"""`explain`."""

import contextlib
import time

import click

from ...core.errors import UserError
from ..output import seconds_bar, show, show_json
from . import options

# The aggregator commits on whole seconds.
CATCH_UP_SECONDS = 2.5


def _caught_up(job: str) -> str:
    """If the job is live, waits until all that its agent holds is stored, and gives its id."""
    from ...core import clock
    from ..remote import command, find_job
    from ..runs import open_run

    try:
        command(found := find_job(job), {})
        live = found.job
        asked, age = clock.now(), time.time() - live.started_unix - 0.1
    except UserError:
        return job
    while clock.now() < asked + CATCH_UP_SECONDS:
        with contextlib.suppress(UserError), open_run(live.key, samples=False) as run:
            if run.ending or run.recorded_seconds() >= age:
                break
        time.sleep(0.05)
    return live.key


@click.command()
@options.run("job")
@click.option("--rule", metavar="OUTPUT", help="Only this output of the rules, such as stacked, in full.")
@click.option("--at", type=float, metavar="SECONDS", help="Say what held the rules back at this moment.")
@options.as_json
def explain(job: str, rule: str | None, at: float | None, as_json: bool) -> None:
    """Say why the rules acted on a live or finished job, and what held back those that did not fire.

    \b
    Example:
      trimtab explain last
      trimtab explain last --rule spinning --at 12
    """
    import msgspec

    from ...reports.run.explanation import explain, explanation_lines
    from ..runs import open_run

    with (
        open_run(_caught_up(job)) as run,
        seconds_bar(run.recorded_seconds()) as advance,
    ):
        found = explain(run, rule, at, advance)
    if as_json:
        show_json(msgspec.to_builtins(found))
    else:
        show(*explanation_lines(found, detailed=rule is not None))
