"""`runs`, `report` and `export`."""

import sys

import click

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
    from ..report import describe_run
    from ..runs import list_runs

    wanted = options.pairs(tags, "tag", "size=large").items()
    found = [
        describe_run(run) for run in list_runs() if run.state != "running" and wanted <= run.job.tags.items()
    ]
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
@click.option("--brief", is_flag=True, help="Only the findings, the efficiency and the advice.")
@options.as_json
def report(run: str, brief: bool, as_json: bool) -> None:
    """Say what happened in a run, what was done, and what to set next time.

    RUN is an id, the start of one, a Slurm job id, `last`, or the path of a run's file.

    \b
    Example:
      trimtab report last
    """
    from ...core.records import Action, Finding, Gap, Note, Region, Task, Usage
    from ..efficiency import describe_efficiency, efficiency_lines
    from ..phases import phase_lines
    from ..report import REGION_HEADERS, describe_run, full_report, region_rows, task_names
    from ..runs import open_run
    from ..savings import grouping_lines, groupings, run_sizes, sizes_line
    from ..summary import summarise

    with open_run(run, samples=False) as found:
        if as_json:
            show_json(full_report(found))
            return
        about = describe_run(found.summary())
        records = [*found.records(Finding), *found.records(Action), *found.records(Note), *found.records(Gap)]
        ended = [found.ending] if found.ending and about["state"] != "running" else []
        used = describe_efficiency(found.job, found.records(Usage), about["wall_seconds"])
        account = [
            *summarise(found.job, [*records, *ended], running=about["state"] == "running"),
            *efficiency_lines(found.job, used),
        ]
        if brief:
            show(*account)
            return
        facts = {
            "Command": about["command"],
            "Started": f"{about['started'].replace('T', ' ')} on {about['host']}",
            "State": about["state"],
            "Tags": ", ".join(f"{key}={value}" for key, value in about["tags"].items()),
            "File": about["path"],
        }
        show(*(f"{name + ':':9}{value}" for name, value in facts.items() if value), "")
        show(*account)
        show("", *phase_lines(found, about["wall_seconds"]))
        if rows := region_rows(found.records(Region)):
            show("", "The longest regions, over all processes:")
            show_table(REGION_HEADERS, rows)
        show("", sizes_line(run_sizes(found), found.job.tolerances))
        show(
            *grouping_lines(groupings(found, task_names(found.records(Task)))),
            "`trimtab export --bounds` gives each value's bound.",
        )


@click.command()
@click.argument("run")
@click.option(
    "--scope", "scopes", multiple=True, type=click.Choice(SCOPES, case_sensitive=False),
    help="Only these rows, and their metrics.",
)  # fmt: skip
@options.bounds
def export(run: str, scopes: tuple[str, ...], bounds: bool) -> None:
    """Print a run's samples as CSV: time, task, then a column for each metric.

    Counters are given as rates per second. An empty cell is missing, not zero.

    \b
    Example:
      trimtab export last --scope thread > threads.csv
    """
    from ...core.records import Task
    from ..export import write_csv
    from ..report import task_names
    from ..runs import open_run
    from ..savings import run_sizes, sizes_line

    with open_run(run) as found:
        metrics = [metric for metric in found.metrics() if not scopes or metric.scope in scopes]
        names, sources = task_names(found.records(Task)), found.sources()
        write_csv(
            found.ticks({metric.sensor for metric in metrics}), [metric.name for metric in metrics],
            lambda source, key: names.get(whole := sources[source].prefix + key, whole),
            sys.stdout, bounds=bounds, blank_rows=False,
        )  # fmt: skip
        if bounds:
            say(sizes_line(run_sizes(found), found.job.tolerances))
