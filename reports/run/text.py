"""`report`, for a terminal."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...control.detectors.base import RunTotals
from ...core.records import File, Region, Task
from ...store.reader import Run
from .diagnosis import FUNCTION_HEADERS, function_rows, time_line
from .files import FILE_HEADERS, file_advice, file_rows
from .names import task_names
from .phases import phase_lines
from .report import REGION_HEADERS, account, region_rows, report_of
from .savings import grouping_lines, groupings, sizes_line
from .summary import plain

# Without --detail, a table has only the regions or the files that took this share of the run.
MIN_LISTED_SHARE = 0.02


class TextTable(NamedTuple):
    """Under a sentence that says what it holds."""

    title: str
    headers: Sequence[str]
    rows: list[list[object]]


def report_sections(run: Run, *, detail: bool) -> Iterator[list[str] | TextTable]:
    """The cause, the cost and the cure come first."""
    report, totals = report_of(run), RunTotals.of_run(run)
    about = report.run
    least = 0.0 if detail else MIN_LISTED_SHARE * about["wall_seconds"]
    yield plain(account(totals))
    facts = {
        "Command": about["command"],
        "Started": f"{about['started'].replace('T', ' ')} on {about['host']}",
        "State": about["state"],
        "Tags": ", ".join(f"{key}={value}" for key, value in about["tags"].items()),
        "File": about["path"],
    }
    yield [f"{name + ':':9}{value}" for name, value in facts.items() if value]
    if line := time_line(totals):
        yield [line]
    if rows := function_rows(totals):
        yield TextTable("The hottest functions, in the sampled CPU time:", FUNCTION_HEADERS, rows)
    phases = phase_lines(run, about["wall_seconds"])
    yield phases if detail else phases[:1]
    if rows := region_rows(totals.records(Region), least_seconds=least):
        yield TextTable("The longest regions, over all processes:", REGION_HEADERS, rows)
    if rows := file_rows(totals.records(File), least_seconds=least):
        yield TextTable("The costliest files, over all processes:", FILE_HEADERS, rows)
    named = {finding["evidence"].get("path") for finding in report.findings}
    if lines := file_advice(file for file in report.files if detail or file["path"] in named):
        yield lines
    if detail:
        yield [
            sizes_line(report.reduction, run.job.tolerances),
            *grouping_lines(groupings(run, task_names(totals.records(Task)))),
            "`trimtab export --bounds` gives each value's bound.",
        ]
    else:
        yield ["--detail adds every phase, the classes of tasks, and how the samples were compressed."]
