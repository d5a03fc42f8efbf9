"""`runs`, `report` and `export`."""

import sys

import click

from ...core import paths
from ..output import say, show, show_json, show_table
from . import options

SCOPES = ("node", "cpu", "disk", "interface", "numa", "job", "process", "thread", "variable")


@click.command()
@click.option("--tag", "tags", metavar="KEY=VALUE", multiple=True, help="Only runs with this tag.")
@options.as_json
def runs(tags: tuple[str, ...], as_json: bool) -> None:
    """List the finished runs, oldest first.

    \b
    Example:
      trimtab runs --tag size=large
    """
    from ...store.folder import open_each, run_paths
    from ..report import describe_run

    wanted = options.pairs(tags, "tag", "size=large").items()
    stored = open_each(run_paths(paths.runs_folder()), lambda error: say(f"trimtab: {error}"))
    found = [describe_run(run) for run in stored if run.state != "running" and wanted <= run.job.tags.items()]
    if as_json:
        show_json(found)
    elif found:
        rows = (
            [
                run["id"], run["started"][:19].replace("T", " "), f"{run['wall_seconds']:.1f}",
                run["exit_code"] if run["state"] == "finished" else run["state"], run["command"],
            ]
            for run in found
        )  # fmt: skip
        show_table(["ID", "STARTED", "SECONDS", "EXIT", "COMMAND"], rows)
    else:
        say("No runs have those tags." if tags else "No runs yet. Make one with `trimtab run -- COMMAND`.")


@click.command()
@click.argument("run")
@options.as_json
def report(run: str, as_json: bool) -> None:
    """Say what happened in a run, what was done, and what to set next time.

    RUN is an id, the start of one, a Slurm job id, `last`, or the path of a run's file.

    \b
    Example:
      trimtab report last
    """
    from ...core.records import Action, Finding, Note, Region
    from ...store.folder import find_run
    from ..report import REGION_HEADERS, describe_run, full_report, region_rows
    from ..summary import summarise

    with find_run(paths.runs_folder(), run) as found:
        if as_json:
            show_json(full_report(found))
            return
        about = describe_run(found)
        records = [*found.records(Finding), *found.records(Action), *found.records(Note)]
        facts = {
            "Command": about["command"],
            "Started": f"{about['started'].replace('T', ' ')} on {about['host']}",
            "State": about["state"],
            "Tags": ", ".join(f"{key}={value}" for key, value in about["tags"].items()),
            "File": about["path"],
        }
        show(*(f"{name + ':':9}{value}" for name, value in facts.items() if value), "")
        show(*summarise(found.job, [*records, found.ending] if found.ending else records))
        if rows := region_rows(found.records(Region)):
            show("", "The longest regions, over all processes:")
            show_table(REGION_HEADERS, rows)


@click.command()
@click.argument("run")
@click.option(
    "--scope", "scopes", multiple=True, type=click.Choice(SCOPES, case_sensitive=False),
    help="Only these rows, and their metrics.",
)  # fmt: skip
def export(run: str, scopes: tuple[str, ...]) -> None:
    """Print a run's samples as CSV: time, task, then a column for each metric.

    Counters are given as rates per second. An empty cell is missing, not zero.

    \b
    Example:
      trimtab export last --scope thread > threads.csv
    """
    from ...store.folder import find_run
    from ..export import export_csv

    with find_run(paths.runs_folder(), run) as found:
        export_csv(found, scopes, sys.stdout)
