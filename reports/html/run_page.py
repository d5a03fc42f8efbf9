"""`report --html`."""

import contextlib
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

from ...control.detectors.base import RunTotals
from ...control.findings import diagnose
from ...core.records import Action, File, Grouping, Mark, Phase, Region, Task
from ...store.reader import Run
from ..run.files import file_rows
from ..run.names import region_name, task_names
from ..run.phases import phase_lines
from ..run.report import account, describe_run, region_rows
from ..run.savings import grouping_lines, run_sizes, sizes_line
from ..run.summary import action_line
from . import run_plots
from .diagnosis_parts import diagnosis_parts
from .digest import Digest
from .page import Listing, Part, picture, table, write_page

MAX_EVENTS = 30
MAX_REGIONS = 25
MAX_SOURCE_BYTES = 2**23
# A run may come from anyone, and must not be able to put any other file of the reader's into a page.
_SOURCES = (
    ".c",
    ".cc",
    ".cpp",
    ".cxx",
    ".h",
    ".hh",
    ".hpp",
    ".cu",
    ".f",
    ".for",
    ".f77",
    ".f90",
    ".f95",
    ".f03",
    ".f08",
)


def _listing(title: str, region: Region) -> Listing | str:
    with contextlib.suppress(OSError, ValueError):
        path = Path(region.file or "").resolve()
        if (
            region.line
            and path.suffix.lower() in _SOURCES
            and path.is_file()
            and path.stat().st_size < MAX_SOURCE_BYTES
        ):
            with path.open(errors="replace") as file:
                near = islice(enumerate(file, 1), max(region.line - 2, 0), region.line + 3)
                return Listing(
                    title, [(n, text.rstrip().expandtabs(4)[:160]) for n, text in near], region.line
                )
    return title


def _parts(run: Run, advance: Callable[[float], None]) -> Iterator[Part]:
    about, tasks = describe_run(run.summary()), run.records(Task)
    wall, names = about["wall_seconds"], task_names(tasks)
    tags = "".join(f", {key}={value}" for key, value in about["tags"].items())
    yield Part("command", about["command"])
    yield Part(
        "quiet", f"Started {about['started'].replace('T', ' ')} on {about['host']} by {about['user']}{tags}"
    )
    totals = RunTotals.of_run(run)
    head, *lines = account(totals)
    yield Part("verdict", head.text.replace("run", "Run", 1))
    yield from (Part(*line) for line in lines)

    yield from diagnosis_parts(totals)

    digest = Digest(run, wall, advance)
    events = sorted([*run.records(Action), *run.records(Mark)], key=lambda event: event.at)
    phases = [phase for phase in run.records(Phase) if "/" not in phase.key]
    kinds = {finding.kind for finding in diagnose(totals).findings}
    timed = [finding for finding in totals.findings if finding.kind in kinds]
    yield Part("heading", "Timeline")
    yield picture(run_plots.timeline(digest, totals.cpus, phases, timed, events), "The run's timeline")
    yield Part("quiet", phase_lines(run, wall)[0])
    if events:
        rows = (
            [
                i,
                f"{e.at:,.1f}",
                (e.who or "rules").removeprefix("user "),
                f"Note: {e.text}" if isinstance(e, Mark) else action_line(e, wall, totals),
            ]
            for i, e in enumerate(events[:MAX_EVENTS], 1)
        )
        yield table([">#", ">At, s", "By", "What"], rows)
    if len(events) > MAX_EVENTS:
        yield Part("quiet", f"And {len(events) - MAX_EVENTS:,} more; --json has them all.")

    if maps := run_plots.heat_maps(digest, tasks, names):
        yield from (
            Part("heading", "Tasks"),
            picture(maps[0], "Heat maps of the tasks"),
            Part("quiet", maps[1]),
        )
    if regions := run.records(Region):
        by_name = {region_name(region): region for region in regions}
        rows = (
            [*row[:-1], _listing(str(row[-1]), by_name[str(row[-1])])]
            for row in region_rows(regions, MAX_REGIONS)
        )
        yield Part("heading", "Regions, longest first")
        yield table([">Calls", ">Total s", ">Mean ms", ">Min ms", ">Max ms", ">Processes", "Region"], rows)
    if files := run.records(File):
        yield Part("heading", "Files, costliest first")
        headers = [">Read", ">Written", ">Calls", ">System s", ">Stdio s", ">MPI-IO s", "Pattern", "File"]
        yield table(headers, ([cell or "" for cell in row] for row in file_rows(files, MAX_REGIONS)))
    yield Part("fold", "Classes of tasks, and compression")
    for grouping in run.records(Grouping):
        head, *members = grouping_lines([grouping.renamed(lambda key: names.get(key, key))])
        yield Part("", head)
        if figure := run_plots.projection(digest, grouping, names):
            yield picture(figure, f"The classes of each {grouping.key}, in projection")
        yield from (Part("quiet", line) for line in members)
    yield Part("quiet", sizes_line(run_sizes(run), run.job.tolerances))
    yield Part("end of fold", "")


def write_run_page(run: Run, path: Path, advance: Callable[[float], None]) -> None:
    write_page(path, f"Trimtab report: {run.job.program or run.job.key}", _parts(run, advance))
