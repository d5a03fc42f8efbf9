"""Stored runs: the user's own, and those that the cluster's aggregators keep."""

import contextlib
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from ..core import paths
from ..core.errors import UserError
from ..core.messages import Fetch, ListRuns, Rows, RunList
from ..core.naming import no_match
from ..core.records import Job, Summary
from ..store.folder import choose_path, find_run, kindred_paths, open_each, run_paths, siblings
from ..store.format import SUFFIX, TABLES
from ..store.nodes import merged, scratch_database
from ..store.reader import Run
from .output import progress, say
from .remote import ask, ask_each

FIND_SECONDS = 5
READ_SECONDS = 30
MANY_RUNS = 500


def _addresses() -> list[Path]:
    """A personal aggregator stores in the user's own folder, so only its agent's relays lead elsewhere."""
    system = paths.system_runtime_folder()
    return [
        *paths.relay_sockets(paths.runtime_folder()),
        *(paths.aggregator_sockets(system) if system else ()),
    ]


def _skip(error: UserError) -> None:
    say(f"trimtab: {error}")


def _served() -> Iterator[tuple[Summary, Path]]:
    """Each of the aggregators' runs, with its address."""
    for address, page in ask_each(_addresses(), ListRuns(), FIND_SECONDS):
        while isinstance(page, RunList):
            yield from ((summary, address) for summary in page.runs)
            pages = ask_each([address], ListRuns(after=page.more), READ_SECONDS) if page.more else []
            page = pages[0][1] if pages else None


def newest_runs() -> tuple[int, Iterator[Run]]:
    """How many there are, and each in turn, newest first. Each is closed when the next is asked for."""
    served = {Path(summary.path).name: (summary, address) for summary, address in _served()}
    own = {path.name: path for path in run_paths(paths.runs_folder())}

    def opened(names: list[str]) -> Iterator[Run]:
        for name in names:
            try:
                run = Run(own[name]) if name in own else _fetched(*served[name], samples=True)
            except UserError as error:
                _skip(error)
                continue
            with run:
                yield run

    return len(names := sorted(own | served, reverse=True)), opened(names)


def list_runs(like: Job | None = None) -> list[Summary]:
    """Oldest first. With `like`, only other runs of its command, whose files are known by their names."""
    folder = paths.runs_folder()
    own = kindred_paths(folder, like)[1] if like else run_paths(folder)
    stored = open_each(progress(own, "Reading the runs", len(own)) if len(own) > MANY_RUNS else own, _skip)
    found = [run.summary() for run in stored]
    found += [
        summary
        for summary, _ in _served()
        if not like or (summary.job.argv == like.argv and summary.job.key != like.key)
    ]
    # A step's private agents each store a file, and two addresses may lead to one aggregator.
    distinct = {(s.job.key, s.job.mode == "batch" and s.job.started_unix): s for s in reversed(found)}
    return sorted(distinct.values(), key=lambda summary: summary.job.started_unix)


def open_run(name: str, *, samples: bool = True) -> Run:
    """Of several that match, the latest. Without `samples`, one from an aggregator has only its records."""
    folder = paths.runs_folder()
    if "/" in name or name.endswith(SUFFIX):
        return find_run(folder, name)
    own, path = run_paths(folder), None
    with contextlib.suppress(LookupError):
        path = choose_path(own, name)
    answers = ask_each(_addresses(), ListRuns(name), FIND_SECONDS)
    remote = [
        (summary, address) for address, page in answers if isinstance(page, RunList) for summary in page.runs
    ]
    summary, address = max(remote, key=lambda pair: pair[0].job.started_unix, default=(None, None))
    if summary and address and (path is None or Path(summary.path).name > path.name):
        return _fetched(summary, address, samples)
    if path is None:
        raise no_match(name, "run", some=bool(own or answers))
    if len(files := siblings(own, path)) == 1:
        return Run(path)
    with contextlib.ExitStack() as stack:
        by_host = {run.job.host: run for run in (stack.enter_context(Run(file)) for file in files)}
        return merged(sorted(by_host.values(), key=lambda run: run.job.started_unix))


def _fetched(summary: Summary, address: Path, samples: bool) -> Run:
    db, path = scratch_database(), Path(summary.path)
    try:
        # Batches first: every source and task that they name is then among the rest.
        for table in TABLES[::-1]:
            after = 0 if samples or table != "batches" else None
            while after is not None:
                if not isinstance(page := ask(address, Fetch(path.name, table, after), READ_SECONDS), Rows):
                    raise TimeoutError
                for row in page.rows:
                    db.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", row)
                after = page.last if page.rows else None
    except (TimeoutError, sqlite3.Error):
        raise UserError(f"the aggregator stopped sending run {summary.job.key}; try again") from None
    return Run(path, db, summary.state)
