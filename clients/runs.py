"""Stored runs: the user's own, and those that the cluster's aggregators keep."""

import contextlib
import heapq
import sqlite3
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from ..core import paths
from ..core.errors import RefusedError, UserError
from ..core.messages import Fetch, ListRuns, Message, Rows, RunList
from ..core.naming import no_match
from ..core.records import Job, Summary
from ..core.usage import RunFilter
from ..daemon.transport import unix
from ..store.folder import choose_file, find_run, marks, name_at, open_each, run_names, siblings, uid_of
from ..store.format import SUFFIX, TABLES
from ..store.nodes import merged, scratch_database
from ..store.reader import Run
from .output import progress, say
from .remote import ask

M = TypeVar("M", bound=Message)

READ_SECONDS = 30
# While an aggregator builds its index.
PATIENCE_SECONDS = 300
MANY_RUNS = 500
PAGE_RUNS = 1000


def aggregators() -> list[Path]:
    """A personal aggregator stores in the user's own folder, so only its agent's relays lead elsewhere."""
    system = paths.system_runtime_folder()
    served = (
        [address for address in paths.aggregator_sockets(system) if unix.answers(address)] if system else []
    )
    if system and not served and unix.answers(system / paths.AGENT_DOOR):
        served = [system / "aggregator-PID.sock"]  # the agent's own is down, and asking it says so
    return [*filter(unix.answers, paths.relay_sockets(paths.runtime_folder())), *served]


def ask_store(address: Path, question: Message, kind: type[M]) -> M:
    """Raises UserError for silence too, which must never pass for an empty store."""
    deadline, said = time.monotonic() + PATIENCE_SECONDS, False
    while True:
        try:
            if isinstance(answer := ask(address, question, READ_SECONDS), kind):
                return answer
            raise UserError(f"no aggregator answers in {address.parent}; start it, or try again later")
        except TimeoutError:
            raise UserError(
                f"the aggregator behind {address} gave no answer in {READ_SECONDS} s; try again later"
            ) from None
        except RefusedError as error:
            if error.kind != "busy" or time.monotonic() > deadline:
                raise
            if not said:
                say(f"trimtab: waiting for the aggregator: {error}")
            said = True
            time.sleep(1)


def _skip(error: UserError) -> None:
    say(f"trimtab: {error}")


def _served(address: Path, asked: ListRuns, failed: Callable[[UserError], None]) -> Iterator[Summary]:
    try:
        while True:
            yield from (page := ask_store(address, asked, RunList)).runs
            if not page.more:
                return
            asked = replace(asked, after=page.more, limit=PAGE_RUNS)
    except UserError as error:
        failed(error)


def _own(asked: ListRuns) -> Iterator[Summary]:
    """Newest first. Only the files whose names fit are opened, and only as they are wanted."""
    folder, runs = paths.runs_folder(), asked.runs
    names = [name for name in run_names(folder)[::-1] if asked.mark in name]
    if runs != RunFilter():
        low, high = name_at(runs.since), name_at(runs.until)
        names = [name for name in names if low <= name < high and runs.uid in (None, uid_of(name))]
    slow = min(len(names), asked.limit) > MANY_RUNS
    for run in open_each(
        map(folder.joinpath, progress(names, "Reading the runs", len(names)) if slow else names), _skip
    ):
        yield run.summary()


def newest_runs() -> tuple[int, Iterator[Run]]:
    """How many there are, and each in turn, newest first. Each is closed when the next is asked for."""
    asked, folder = ListRuns(limit=PAGE_RUNS), paths.runs_folder()
    served = {Path(run.path).name: (run, at) for at in aggregators() for run in _served(at, asked, _skip)}
    own = set(run_names(folder))

    def opened(names: list[str]) -> Iterator[Run]:
        for name in names:
            try:
                run = Run(folder / name) if name in own else _fetched(*served[name], samples=True)
            except UserError as error:
                _skip(error)
                continue
            with run:
                yield run

    return len(names := sorted({*own, *served}, reverse=True)), opened(names)


def _same_job(one: Summary, other: Summary) -> bool:
    """Each of a step's private agents stores a file, as does each aggregator with some of a job's nodes."""
    if one.job.key != other.job.key or one.job.uid != other.job.uid:
        return False
    if one.accounting and other.accounting:
        return one.accounting.started_unix == other.accounting.started_unix
    first, second = sorted((one, other), key=lambda run: run.job.started_unix)
    return one.job.mode != "batch" or second.job.started_unix <= first.job.started_unix + first.wall_seconds


def find_runs(
    asked: ListRuns, wanted: Callable[[Summary], bool], limit: int | None, failed: Callable[[UserError], None]
) -> list[Summary]:
    """The newest, up to `limit`, listed oldest first. `failed` hears of each aggregator that is left out."""
    asked = replace(asked, newest_first=True, limit=min(limit + 10, PAGE_RUNS) if limit else PAGE_RUNS)
    sources = [_own(asked), *(_served(address, asked, failed) for address in aggregators())]
    by_id: dict[str, list[Summary]] = {}
    count = 0
    for run in filter(wanted, heapq.merge(*sources, key=lambda run: -run.job.started_unix)):
        others = [other for other in by_id.get(run.job.key, ()) if not _same_job(run, other)]
        count += len(others) == len(by_id.get(run.job.key, ()))
        if limit is not None and count > limit:
            break
        by_id[run.job.key] = [*others, run]
    return sorted((run for runs in by_id.values() for run in runs), key=lambda run: run.job.started_unix)


def _raise(error: UserError) -> None:
    raise error


def list_runs(like: Job | None = None) -> list[Summary]:
    """Oldest first. With `like`, only other runs of its command, whose files are known by their names."""
    if like is None:
        return find_runs(ListRuns(), lambda _: True, None, _raise)
    asked = ListRuns(mark=marks(like)[1])
    return find_runs(asked, lambda run: run.job.argv == like.argv and run.job.key != like.key, None, _skip)


def open_run(name: str, *, samples: bool = True) -> Run:
    """Of several that match, the latest. Without `samples`, one from an aggregator has only its records."""
    folder = paths.runs_folder()
    if "/" in name or name.endswith(SUFFIX):
        return find_run(folder, name)
    own, file = run_names(folder), None
    with contextlib.suppress(LookupError):
        file = choose_file(folder, own, name)
    asked, addresses, failures = ListRuns(name, expired=True), aggregators(), list[UserError]()
    remote = [(run, address) for address in addresses for run in _served(address, asked, failures.append)]
    if failures and not (file or remote):
        raise failures[0]
    for failure in failures:
        _skip(failure)
    latest = max((run for run, _ in remote), key=lambda run: run.job.started_unix, default=None)
    with contextlib.ExitStack() as stack:
        if latest and (file is None or Path(latest.path).name > file):
            found = {run.job.host: (run, address) for run, address in remote if _same_job(run, latest)}
            if len(found) == 1:
                return _fetched(*found[latest.job.host], samples)
            parts = [stack.enter_context(_fetched(*part, samples)) for part in found.values()]
        elif file is None:
            raise no_match(name, "run", some=bool(own or addresses))
        elif len(files := siblings(own, file)) == 1:
            return Run(folder / file)
        else:
            parts = [stack.enter_context(Run(folder / file)) for file in files]
        by_host = {run.job.host: run for run in parts}
        return merged(sorted(by_host.values(), key=lambda run: run.job.started_unix))


def _fetched(summary: Summary, address: Path, samples: bool) -> Run:
    if summary.expired:
        raise UserError(f"retention has removed run {summary.job.key}; `runs` and `usage` still count it")
    db, path = scratch_database(), Path(summary.path)
    # Batches first: every source and task that they name is then among the rest.
    for table in TABLES[::-1]:
        after = 0 if samples or table != "batches" else None
        while after is not None:
            page = ask_store(address, Fetch(path.name, table, after), Rows)
            try:
                for row in page.rows:
                    db.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", row)
            except sqlite3.Error:
                raise UserError(f"run {summary.job.key} changed while it was sent; try again") from None
            after = page.last if page.rows else None
    return Run(path, db, summary.state)
