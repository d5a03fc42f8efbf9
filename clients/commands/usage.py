"""`usage` and `nodes`."""

import csv
import sys
from pathlib import Path
from typing import get_args

import click

from ...core.errors import UserError
from ...core.text import spreadsheet_cell
from ...core.usage import GroupBy
from ..output import say, show, show_json, show_table
from . import options


@click.command()
@click.option(
    "--by", type=click.Choice(get_args(GroupBy), case_sensitive=False), default="user",
    help="What each row adds up. [default: user]",
)  # fmt: skip
@options.run_filter
@options.html
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV, with the keys of --json as its columns.")
@options.as_json
def usage(
    by: GroupBy, since: str | None, until: str | None, user: str | None, html: Path | None, as_csv: bool,
    as_json: bool,
) -> None:  # fmt: skip
    """Add up the core-hours and memory that ended jobs were given, used, wasted and saved.

    The most wasteful come first. An admin sees every user's jobs, and others their own.

    \b
    Example:
      trimtab usage --by account --since 7d
      trimtab usage --since 2026-01-01 --html usage.html
    """
    from ...core.messages import UsageRequest
    from ...reports import usage as wording
    from ..usage import ask_usage

    if as_csv and as_json:
        raise UserError("--csv and --json both print the rows; give one of them")
    runs = options.to_run_filter(since, until, user)
    groups: list[GroupBy] = list(dict.fromkeys([by, "cause"])) if html else [by]
    found = ask_usage(
        UsageRequest(runs, groups, days=bool(html), worst=bool(html) or not (as_csv or as_json))
    )
    rows = found.tables[by]
    if html:
        from ...reports.html.usage_page import write_usage_page

        write_usage_page(found, runs, html)
        say(f"Wrote {html}")
    if as_json:
        show_json([wording.describe_charge(row) for row in rows])
    elif as_csv:
        writer = csv.DictWriter(sys.stdout, wording.COLUMNS, lineterminator="\n")
        writer.writeheader()
        writer.writerows(wording.describe_charge(row) | {"key": spreadsheet_cell(row.key)} for row in rows)
    elif not rows:
        say("No job that you may see has ended in that time.")
    elif not html:
        headers, cells = wording.charge_table(rows)
        show_table([by.upper(), *headers], cells)
        show("", wording.UNITS, *wording.worst_lines(found.worst))


@click.command()
@options.since("Only jobs that started from then. [default: 30d]")
@options.as_json
def nodes(since: str | None, as_json: bool) -> None:
    """Compare each node with its peers, over jobs that did the same work, and name the slow ones.

    \b
    Example:
      trimtab nodes --since 14d
    """
    import msgspec

    from ...core.messages import UsageRequest
    from ...reports.usage import pace_cells
    from ..usage import ask_usage

    paces = ask_usage(UsageRequest(options.to_run_filter(since or "30d", None, None), paces=True)).paces
    if as_json:
        show_json(msgspec.to_builtins(paces))
    elif paces:
        show_table(["NODE", "JOBS", "TIME AGAINST PEERS", "STEADILY SLOWER"], map(pace_cells, paces))
    else:
        say("No work has run on two nodes in that time, so there is nothing to compare.")
