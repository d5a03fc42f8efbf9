"""What an aggregator service does besides ingest: its index, retention, Slurm's records and notices."""

import contextlib
import os
import shutil
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import get_args

import msgspec

from ...core.atomic_write import atomic_write
from ...core.errors import RefusedError
from ...core.messages import UsageReply, UsageRequest
from ...core.usage import GroupBy, RunFilter
from .archive import Access, Archive
from .index import Index, IndexLostError
from .ingest import Ingest
from .live import Live, LiveNode
from .notices import Notices
from .periodic import Periodic
from .slurm import Attempt, Attempts, squeue
from .spec import AggregatorSpec
from .training import Submit

INDEX_SECONDS = 1.0
EXPIRY_SECONDS = 60.0
SLURM_SECONDS = 3.0
WEEK_SECONDS = 7 * 86400
# A node that has been silent for this long is taken to have been removed.
FORGET_NODE_SECONDS = 30 * 86400
ATTEMPTS_AT_ONCE = 8
# An agent's first word of a job takes up to this long, and a run is made up only for a job that it missed.
FIRST_WORD_SECONDS = 2.0


class Upkeep:
    """The periodic tasks, and what the ingest thread does with their results."""

    def __init__(
        self, spec: AggregatorSpec, live: Live, ingest: Ingest, index: Index, reader: Submit,
        new_thread: Callable[[], Submit],
    ) -> None:  # fmt: skip
        """`reader` is the thread that has the index."""
        self.spec, self._live, self._ingest, self._index = spec, live, ingest, index
        self._nodes_file = spec.runs.with_name("nodes.json")
        self._notices = Notices(spec.runs.with_name("notices.json"), live)
        self._attempts, self._news = Attempts(), deque[tuple[float, Attempt]]()
        self._open_paths: set[Path] = set()
        self._saved_nodes: dict[str, float] = {}
        self._indexing = Periodic("update the index", reader, self._refresh, INDEX_SECONDS)
        self._expiry = Periodic("remove old runs", reader, self._expire, EXPIRY_SECONDS)
        self._slurm = Periodic("ask Slurm about its jobs", new_thread(), self._ask_slurm, SLURM_SECONDS, 0.02)
        notifying = new_thread()
        self._others = [
            Periodic("add up the week's usage", reader, self._sum_week, 5.0, 0.01),
            Periodic("save when nodes were last seen", reader, self._save_nodes, 2.0, 0.001),
            Periodic("send notices", notifying, lambda: self._notify(reader), 1.0, 0.02),
        ]
        with contextlib.suppress(OSError, msgspec.DecodeError):
            for host, seen in msgspec.json.decode(
                self._nodes_file.read_bytes(), type=dict[str, float]
            ).items():
                live.nodes[host] = LiveNode(seen)

    @property
    def next_due(self) -> float:
        dues = [task.next_due for task in (self._indexing, self._expiry, self._slurm, *self._others)]
        return min(dues + ([self._news[0][0]] if self._news else []))

    def reload(self, spec: AggregatorSpec) -> None:
        self.spec = spec
        self._expiry.hurry()

    def tick(self, now: float) -> None:
        if self._indexing.poll(now):
            self._indexing.hurry()
        if now >= self._expiry.next_due:
            self._open_paths = {run.writer.path for run in self._ingest.runs.values()}
        if (removed := self._expiry.poll(now)) is not None:
            self._live.expired += removed
            if removed or self._index.behind:
                self._expiry.next_due = now + INDEX_SECONDS
        self._news += [(now + FIRST_WORD_SECONDS, attempt) for attempt in self._slurm.poll(now) or ()]
        for _ in range(ATTEMPTS_AT_ONCE):
            if self._news and self._news[0][0] <= now:
                self._ingest.add_attempt(self._news.popleft()[1])
        for task in self._others:
            task.poll(now)

    def _refresh(self) -> bool:
        """Says whether there is more to do. Clients' requests get their turn in between."""
        with contextlib.suppress(IndexLostError):
            return bool(self._index.refresh(0.2))
        return True

    def _expire(self) -> int:
        spec = self.spec
        if not (spec.keep_seconds or spec.keep_bytes):
            return 0
        return self._index.expire(time.time(), spec.keep_seconds, spec.keep_bytes, self._open_paths)

    def _ask_slurm(self) -> list[Attempt]:
        # With no file of settings, Slurm's commands look for their controller in the DNS.
        configured = Path(os.environ.get("SLURM_CONF", "/etc/slurm/slurm.conf")).exists()
        in_use = configured or any(live.job.slurm_job_id for live in list(self._live.jobs.values()))
        if self.spec.slurm and (in_use or self._attempts.asked) and shutil.which("squeue"):
            return self._attempts.update(squeue())
        return []

    def _week(self, uid: int | None = None, *by: GroupBy) -> UsageReply:
        asked = UsageRequest(RunFilter(time.time() - WEEK_SECONDS), list(by), worst=uid is not None)
        asked.paces = "node" in by
        return Archive(self._index).usage(Access(uid), asked)

    def _sum_week(self) -> None:
        if self._live.served:
            with contextlib.suppress(RefusedError):
                self._live.week = self._week(None, *get_args(GroupBy))

    def _notify(self, reader: Submit) -> None:
        if settings := self.spec.notify:
            now = time.time()
            self._notices.warn(settings, now, self._attempts.holding)
            self._notices.digest(settings, now, lambda uid: reader(lambda: self._week(uid, "user")).result())

    def _save_nodes(self) -> None:
        """So that a silent node's alert outlasts a restart."""
        seen = {host: node.seen_unix for host, node in dict(self._live.nodes).items()}
        for host in [host for host, at in seen.items() if time.time() - at > FORGET_NODE_SECONDS]:
            del seen[host], self._live.nodes[host]
        if seen != self._saved_nodes:
            self._nodes_file.parent.mkdir(0o700, parents=True, exist_ok=True)
            with atomic_write(self._nodes_file) as file:
                file.write(msgspec.json.encode(seen))
            self._saved_nodes = seen
