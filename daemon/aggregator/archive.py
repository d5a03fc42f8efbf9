"""The stored runs, as clients may see them. It reads files, so it runs off the ingest thread."""

import contextlib
from collections.abc import Callable, Collection
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from ...core.errors import RefusedError, UserError
from ...core.identity import boot_id
from ...core.messages import Fetch, ListRuns, Rows, RunList, UsageReply, UsageRequest
from ...core.naming import choose
from ...core.records import Job, Summary
from ...core.text import counted
from ...core.usage import MAX_WORST, Charge, GroupBy, RunFilter, WastefulJob
from ...core.users import user_name
from ...store.folder import name_at
from ...store.reader import Run
from .index import Index, IndexLostError
from .slow_nodes import compare_nodes

T = TypeVar("T")

MAX_PAGE_RUNS = 1000
MAX_PAGE_BYTES = 2**22
MAX_ROWS = 100_000
CATCH_UP_SECONDS = 1.0
_AMOUNTS = (
    "jobs", "used", "allocated", "wasted", "saved", "memory", "allocated_memory", "allocated_gpu",
    "wasted_gpu", "energy",
)  # fmt: skip
_SUMS = ", ".join(f"sum({column})" for column in _AMOUNTS)
# The level of the charges that each grouping adds up, and the column that it groups by.
_GROUPS: dict[GroupBy, tuple[str, str]] = {
    "user": ("job", "uid"),
    "account": ("job", "account"),
    "program": ("job", "program"),
    "partition": ("job", '"partition"'),
    "node": ("node", "key"),
    "cause": ("cause", "key"),
}


class Access(NamedTuple):
    """Which runs one client may read."""

    uid: int | None = None
    """None for an admin."""
    node: str | None = None
    """For an agent's key, which vouches for users only as to the jobs of its own node."""

    def may_see(self, job: Job, hosts: Collection[str]) -> bool:
        return self.uid in (None, job.uid) and (self.node is None or self.node in hosts)


class _Where:
    """The conditions of a query, with their parameters."""

    def __init__(self, sql: str, *parameters: object) -> None:
        self.sql, self.parameters = sql, list(parameters)

    def add(self, sql: str, parameter: object) -> None:
        """Unless the parameter is None."""
        if parameter is not None:
            self.sql += f" AND {sql}"
            self.parameters.append(parameter)


class Archive:
    """Answers requests for stored runs, and for their sums."""

    def __init__(self, index: Index) -> None:
        self._index = index

    def answer(self, access: Access, asked: ListRuns | Fetch | UsageRequest) -> RunList | Rows | UsageReply:
        if isinstance(asked, Fetch):
            return self._fetch(access, asked)
        if access.uid is not None and asked.runs.uid not in (None, access.uid):
            raise RefusedError("permission", "only an admin may see another user's runs")
        if isinstance(asked, UsageRequest):
            return self.usage(access, asked)
        return self._when_whole(lambda: self._list(access, asked))

    def usage(self, access: Access, asked: UsageRequest) -> UsageReply:
        return self._when_whole(lambda: self._usage(access, asked))

    def _when_whole(self, read: Callable[[], T]) -> T:
        """Raises RefusedError while the index lacks runs: a part must not pass for the whole."""
        for _ in range(2):
            with contextlib.suppress(IndexLostError):
                if self._index.refresh(CATCH_UP_SECONDS):
                    break
                return read()
        raise RefusedError("busy", f"the index has {counted(self._index.behind, 'run')} left to read")

    def _list(self, access: Access, asked: ListRuns) -> RunList:
        where = _Where("entry NOT NULL" if asked.expired else "entry NOT NULL AND NOT expired")
        where.add("instr(hosts, ?)", access.node and f" {access.node} ")
        uid = asked.runs.uid if access.uid is None else access.uid
        if asked.name not in (None, "last"):
            where.add("+uid = ?", uid)  # the plus has SQLite search by the name, and not by the user
            return RunList(self._named(where, asked.name))
        where.add("uid = ?", uid)
        where.add("instr(name, ?)", asked.mark or None)
        newest_first = asked.newest_first or asked.name == "last"
        low, high = name_at(asked.runs.since), name_at(asked.runs.until)
        where.add("name > ?", low if newest_first else max(low, asked.after))
        where.add("name < ?", min(high, asked.after) if newest_first and asked.after else high)
        most = 1 if asked.name else min(asked.limit, MAX_PAGE_RUNS)
        rows = self._index.query(
            f"SELECT run, expired, name, length(entry) FROM runs WHERE {where.sql}"
            f" ORDER BY name {'DESC' if newest_first else ''} LIMIT {most + 1}",
            where.parameters,
        )
        page, room = [], MAX_PAGE_BYTES
        for run, expired, _, size in rows[:most]:
            page.append(self._summary(run, expired))
            if (room := room - size) < 0:
                break
        return RunList(page, rows[len(page) - 1][2] if len(rows) > len(page) and not asked.name else "")

    def _named(self, where: _Where, name: str) -> list[Summary]:
        if name[:1].isdecimal():
            match, given = "(number = ? OR batch_id = ? OR array_task = ?)", [name] * 3
        else:
            match, given = "id >= ? AND id < ?", [name.lower(), f"{name.lower()}~"]
        rows = self._index.query(
            f"SELECT run, expired, id FROM runs WHERE {match} AND {where.sql} ORDER BY +name",
            [*given, *where.parameters],
        )
        try:
            chosen = choose(name, [row[2] for row in rows], lambda i: self._summary(*rows[i][:2]).job, "run")
        except LookupError:
            return []
        return [self._summary(*rows[chosen][:2])]

    def _summary(self, run: int, expired: bool) -> Summary:
        entry = self._index.entry(run)
        path = self._index.path / entry.name
        if entry.summary.state == "running" and not expired:  # it has grown since it was indexed
            with contextlib.suppress(UserError), Run(path) as live:
                return live.summary()
        return replace(entry.summary, path=str(path), expired=bool(expired))

    def _fetch(self, access: Access, asked: Fetch) -> Rows:
        path = self._index.path / asked.file
        if "/" in asked.file or not path.is_file():
            raise UserError("that run is no longer stored")
        with Run(path) as run:
            if not access.may_see(run.job, run.hosts()):
                raise RefusedError("permission", f"run {run.job.key} is another user's, or another node's")
            return Rows(*run.rows(asked.table, asked.after))

    def _charges(self, access: Access, runs: RunFilter, level: str) -> _Where:
        where = _Where("level = ? AND started >= ? AND started < ?", level, runs.since, runs.until)
        where.add("uid = ?", runs.uid if access.uid is None else access.uid)
        node = access.node and f" {access.node} "
        where.add("(SELECT instr(hosts, ?) FROM runs WHERE runs.run = charges.run)", node)
        return where

    def _sums(self, where: _Where, column: str) -> list[Charge]:
        rows = self._index.query(
            f"SELECT {column}, {_SUMS} FROM charges WHERE {where.sql} GROUP BY 1 LIMIT {MAX_ROWS + 1}",
            where.parameters,
        )
        if len(rows) > MAX_ROWS:
            raise UserError(f"there are over {MAX_ROWS:,} rows; ask for a shorter time, or for one user")
        return [Charge(user_name(key) if column == "uid" else key, *amounts) for key, *amounts in rows]

    def _usage(self, access: Access, asked: UsageRequest) -> UsageReply:
        reply = UsageReply(f"{boot_id()} {self._index.path.resolve()}")
        for by in asked.by:
            level, column = _GROUPS[by]
            reply.tables[by] = self._sums(self._charges(access, asked.runs, level), column)
        jobs = self._charges(access, asked.runs, "job")
        if asked.days:
            reply.days = self._sums(jobs, "date(started, 'unixepoch')")
        if asked.worst:
            sql = (
                f"SELECT run, uid FROM charges WHERE {jobs.sql} AND wasted > 0 ORDER BY wasted DESC, started"
            )
            for run, uid in self._index.query(f"{sql} LIMIT {MAX_WORST}", jobs.parameters):
                if charges := self._index.entry(run).charges:
                    reply.worst.append(WastefulJob(user_name(uid), replace(charges, nodes=[])))
        if asked.paces:
            nodes = self._charges(access, asked.runs, "node")
            sql = f"SELECT work, key, seconds FROM charges WHERE {nodes.sql} AND work != ''"
            reply.paces = compare_nodes(self._index.query(sql, nodes.parameters))
        return reply
