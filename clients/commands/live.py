"""`jobs`, `set` and `undo`."""

import click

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
    from ..remote import live_jobs
    from ..report import describe_job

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


def _command(job: str, knobs: dict[str, str], as_json: bool, *, undo: bool = False) -> None:
    from ..remote import command

    found, text = command(job, knobs, undo=undo)
    if as_json:
        show_json({"id": found.key, "done": text.splitlines()})
    else:
        show(*text.splitlines())


@click.command("set")
@click.argument("job")
@click.argument("knobs", metavar="KNOB=VALUE...", nargs=-1, required=True)
@options.as_json
def set_knobs(job: str, knobs: tuple[str, ...], as_json: bool) -> None:
    """Steer a live job, or change how it is recorded.

    \b
    pin=by-node|fill|spread   a CPU of its own for each busy thread
    pin=LIST                  these CPUs for every thread
    threads=N|auto            the most threads in an OpenMP team or BLAS pool
    spin=on|off|auto          whether OpenMP threads spin while they wait
    NAME=VALUE|auto           one of the program's own knobs
    rules=on|off              whether the rules may act
    interval=SECONDS          how often the job is recorded
    tolerance[.METRIC]=SHARE  how far a recorded value may be from the truth
    SENSOR=on|off             `trimtab metrics` names the sensors
    SENSOR.interval=SECONDS, SENSOR.window=SAMPLES, SENSOR.reduce=mean|min|max|count

    \b
    Example:
      trimtab set last pin=spread disks=off threads.window=5
    """
    _command(job, options.pairs([decode(knob) for knob in knobs], "setting", "pin=spread"), as_json)


@click.command()
@click.argument("job")
@options.as_json
def undo(job: str, as_json: bool) -> None:
    """Undo every change to a live job, and stop the rules from acting on it.

    \b
    Example:
      trimtab undo last
    """
    _command(job, {}, as_json, undo=True)
