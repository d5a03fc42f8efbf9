"""The stored runs, as clients may see them. It reads files, so it runs off the ingest thread."""

from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from ...core.errors import UserError
from ...core.messages import Fetch, ListRuns, Rows, RunList
from ...core.records import Job
from ...store.folder import choose_path, open_each, run_paths, uid_of
from ...store.reader import Run

RUNS_AT_ONCE = 200


class Access(NamedTuple):
    """Which runs one client may read."""

    uid: int | None
    """None for an admin."""
    node: str | None
    """For an agent's key, which vouches for users only as to the jobs of its own node."""

    def may_see(self, job: Job, hosts: Collection[str]) -> bool:
        return self.uid in (None, job.uid) and (self.node is None or self.node in hosts)


class Archive:
    """Answers requests for stored runs."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def _paths(self, access: Access) -> list[Path]:
        return [path for path in run_paths(self._folder) if access.uid in (None, uid_of(path))]

    def list_runs(self, access: Access, asked: ListRuns) -> RunList:
        paths = [path for path in self._paths(access) if path.name > asked.after]
        if asked.name is not None:
            try:
                paths = [choose_path(paths, asked.name)]
            except LookupError:
                paths = []
        page = paths[:RUNS_AT_ONCE]
        runs = [
            run.summary() for run in open_each(page, lambda _: None) if access.may_see(run.job, run.hosts())
        ]
        return RunList(runs, page[-1].name if len(paths) > len(page) else "")

    def fetch(self, access: Access, asked: Fetch) -> Rows:
        path = self._folder / asked.file
        if "/" in asked.file or not path.is_file():
            raise UserError("that run is no longer stored")
        with Run(path) as run:
            if not access.may_see(run.job, run.hosts()):
                raise PermissionError(f"run {run.job.key} is another user's, or another node's")
            return Rows(*run.rows(asked.table, asked.after))
