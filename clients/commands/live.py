"""`jobs`, `attach`, `set` and `undo`."""

import contextlib
import sys

import click

from ...core.errors import UserError
from ...core.text import decode
from ..output import say, show, show_json, show_table
from . import options


@click.command()
@options.as_json
def jobs(as_json: bool) -> None:
    """List the live jobs.

    \b
    Example:
      trimtab jobs --json
    """
    from ...reports.run.report import describe_job
    from ..remote import live_jobs

    found = [describe_job(live.job) for live in live_jobs()]
    if as_json:
        show_json(found)
    elif found:
        rows = (
            [
                j["id"],
                j["started"][:19].replace("T", " "),
                j["user"],
                j["host"],
                j["pid"],
                j["cpus"],
                j["command"],
            ]
            for j in found
        )
        show_table(["ID", "STARTED", "USER", "HOST", "PID", "CPUS", "COMMAND"], rows)
    else:
        say("No live jobs. Start one with `trimtab run -- COMMAND`.")


@click.command()
@options.job(required=False)
def attach(job: str | None) -> None:
    """Watch and steer live jobs in the terminal.

    Without JOB, it starts from the list of jobs. Press ? for the keys.

    \b
    Example:
      trimtab attach last
    """
    from ..remote import find_job

    live = find_job(job) if job else None
    if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        raise UserError(
            "attach needs a terminal; over ssh use -t, and in a script use `trimtab jobs` and `trimtab set`"
        )
    from ..view.app import View

    View(live).run(mouse=False)


def _ranks(_context: click.Context, _option: click.Parameter, text: str | None) -> list[int]:
    from ...core.cpulist import parse_cpulist

    with contextlib.suppress(UserError):
        if (chosen := parse_cpulist(text or "")) or text is None:
            return sorted(chosen)
    raise click.BadParameter("write it like 0-3,8.")


def _knobs(_context: click.Context, _parameter: click.Parameter, begun: str) -> list[str]:
    from ...actuators.catalogue import SETTINGS

    words = [f"{name}={value}" for name, spec in SETTINGS.items() for value in spec.examples or [""]]
    words += ["rules=on", "rules=off", "accept=all", "note=", "interval=", "tolerance="]
    return [word for word in words if word.startswith(begun)]


class _SetCommand(click.Command):
    """Its help lists the actuators, which are loaded only when it is asked for."""

    def format_help_text(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        from ...actuators.catalogue import SETTINGS

        lines = [f"{f'{name}={spec.usage}':25} {spec.does}" for name, spec in SETTINGS.items()]
        self.help = (self.help or "").replace("ACTUATORS", "\n    ".join(lines))
        super().format_help_text(ctx, formatter)


_ranks_option = click.option(
    "--ranks", metavar="LIST", callback=_ranks, help="Only these MPI ranks, such as 0-3,8."
)


def _command(job: str, knobs: dict[str, str], ranks: list[int], as_json: bool, *, undo: bool = False) -> None:
    from ..remote import command, find_job

    text = command(found := find_job(job), knobs, undo=undo, ranks=ranks)
    if as_json:
        show_json({"id": found.job.key, "done": text.splitlines()})
    else:
        show(*text.splitlines())


@click.command("set", cls=_SetCommand)
@options.job()
@click.argument("knobs", metavar="KNOB=VALUE...", nargs=-1, required=True, shell_complete=_knobs)
@_ranks_option
@options.as_json
def set_knobs(job: str, knobs: tuple[str, ...], ranks: list[int], as_json: bool) -> None:
    """Steer a live job, or change how it is recorded.

    \b
    ACTUATORS
    NAME=VALUE|auto           one of the program's own knobs
    rules=on|off              whether the rules may act
    accept=FINDING|all        let them repair that, while they only advise
    note=TEXT                 leave a note on the timeline
    interval=SECONDS          how often the job is recorded
    tolerance[.METRIC]=SHARE  how far a recorded value may be from the truth
    SENSOR=on|off             `trimtab metrics` names the sensors
    SENSOR.interval=SECONDS, SENSOR.window=SAMPLES, SENSOR.reduce=mean|min|max|count

    \b
    Example:
      trimtab set last pin=spread disks=off threads.window=5
      trimtab set last --ranks 2-3 threads=1
    """
    _command(job, options.pairs([decode(knob) for knob in knobs], "setting", "pin=spread"), ranks, as_json)


@click.command()
@options.job()
@_ranks_option
@options.as_json
def undo(job: str, ranks: list[int], as_json: bool) -> None:
    """Undo every change to a live job, and stop the rules from acting on it.

    \b
    Example:
      trimtab undo last
    """
    _command(job, {}, ranks, as_json, undo=True)
