"""`runs`, `report` and `export`."""

import sys
from pathlib import Path

import click

from ...core.errors import UserError, suggest
from ..output import say, seconds_bar, show, show_json, show_table
from . import options


@click.command()
@click.option("--tag", "tags", metavar="KEY=VALUE", multiple=True, help="Only runs with this tag.")
@options.run_filter
@click.option("--limit", type=click.IntRange(1), metavar="N", help="Only the newest N.")
@options.as_json
def runs(
    tags: tuple[str, ...], since: str | None, until: str | None, user: str | None, limit: int | None,
    as_json: bool,
) -> None:  # fmt: skip
    """List the finished runs, oldest first.

    \b
    Example:
      trimtab runs --tag size=large
      trimtab runs --since 7d --limit 50
    """
    from ...core.messages import ListRuns
    from ...reports.run.report import describe_run
    from ..runs import find_runs

    wanted, failures = options.pairs(tags, "tag", "size=large").items(), list[UserError]()
    listed = find_runs(
        ListRuns(runs=options.to_run_filter(since, until, user), expired=True),
        lambda run: run.state != "running" and wanted <= run.job.tags.items(),
        limit,
        failures.append,
    )
    if failures and (as_json or not listed):
        raise failures[0]
    found = [describe_run(run) for run in listed]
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
    elif tags or since or until or user:
        say("No runs have those tags." if tags else "No runs fit that.")
    else:
        say("No runs yet. Make one with `trimtab run -- COMMAND`.")
    if failures:
        raise UserError(f"the list is incomplete: {failures[0]}")


@click.command()
@options.run()
@options.html
@click.option("--brief", is_flag=True, help="Only the findings, the efficiency and the advice.")
@click.option("--detail", is_flag=True, help="Also every phase, the classes of tasks, and the compression.")
@options.as_json
def report(run: str, html: Path | None, brief: bool, detail: bool, as_json: bool) -> None:
    """Say what happened in a run, what was done, and what to set next time.

    RUN is an id, the start of one, a Slurm job id, the path of a run's file, or by default `last`.

    \b
    Example:
      trimtab report last
      trimtab report last --html run.html
    """
    from ...control.detectors.base import RunTotals
    from ...reports.run.report import account, full_report
    from ...reports.run.summary import plain
    from ...reports.run.text import TextTable, report_sections
    from ..runs import open_run

    with open_run(run, samples=bool(html)) as found:
        if html:
            from ...reports.html.run_page import write_run_page

            with seconds_bar(found.summary().wall_seconds) as advance:
                write_run_page(found, html, advance)
            say(f"Wrote {html}")
        if as_json:
            show_json(full_report(found))
        if as_json or html:
            return
        if brief:
            show(*plain(account(RunTotals.of_run(found))))
            return
        for i, section in enumerate(report_sections(found, detail=detail)):
            if i:
                show("")
            if isinstance(section, TextTable):
                show(section.title)
                show_table(section.headers, section.rows)
            else:
                show(*section)


@click.command()
@options.run()
@click.option(
    "--scope", "scopes", multiple=True, type=str.lower, metavar="SCOPE",
    help="Only these rows, and their metrics: node, cpu, job, process, thread, or another scope that"
    " `trimtab metrics` lists.",
)  # fmt: skip
@options.bounds
@click.option(
    "--format", "form", type=click.Choice(["csv", "perfetto", "speedscope"], case_sensitive=False),
    default="csv",
    help=("perfetto is JSON for ui.perfetto.dev, with the job, its processes and its threads unless"
    " --scope is given. speedscope is JSON for speedscope.app, with the sampled functions."),
)  # fmt: skip
def export(run: str, scopes: tuple[str, ...], bounds: bool, form: str) -> None:
    """Print a run's samples as CSV or for Perfetto, or its functions for speedscope.

    The columns are time, task, and one for each metric.
    Counters are given as rates per second. An empty cell is missing, not zero.

    \b
    Example:
      trimtab export last --scope thread > threads.csv
      trimtab export last --format perfetto > trace.json
      trimtab export last --format speedscope > functions.json
    """
    from ...core.records import Task
    from ...reports.run.export import write_csv
    from ...reports.run.names import task_names
    from ...reports.run.savings import run_sizes, sizes_line
    from ...sensors.catalogue import METRICS
    from ..runs import open_run

    if form != "csv" and bounds:
        raise UserError("--bounds is only for CSV; leave it out")
    if form == "speedscope":
        from ...reports.run.speedscope import speedscope

        if scopes:
            raise UserError("--scope is not for speedscope; leave it out")
        with open_run(run) as found:
            show_json(speedscope(found))
        return
    if form == "perfetto" and not scopes:
        scopes = ("job", "process", "thread", "variable")
    with open_run(run) as found, seconds_bar(found.recorded_seconds() * (not sys.stdout.isatty())) as advance:
        known = dict.fromkeys(metric.scope for metric in (*METRICS.values(), *found.metrics()))
        if unknown := [scope for scope in scopes if scope not in known]:
            raise UserError(f"'{unknown[0]}' is no scope; {suggest(unknown[0], known)}")
        metrics = [metric for metric in found.metrics() if not scopes or metric.scope in scopes]
        if form == "perfetto":
            from ...reports.run.perfetto import write_perfetto

            write_perfetto(found, metrics, sys.stdout, advance)
            return
        names, sources = task_names(found.records(Task)), found.sources()
        write_csv(
            (advance(tick.time) or tick for tick in found.ticks({metric.sensor for metric in metrics})),
            [metric.name for metric in metrics],
            lambda source, key: names.get(whole := sources[source].prefix + key, whole),
            sys.stdout, bounds=bounds, blank_rows=False,
        )  # fmt: skip
        if bounds:
            say(sizes_line(run_sizes(found), found.job.tolerances))
