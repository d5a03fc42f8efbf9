"""One job while it runs, over all its nodes: its file, its plans, and the rules that compare its ranks."""

import contextlib
import logging
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from ...core.errors import UserError
from ...core.frames.playback import Frames
from ...core.messages import STREAMS_PER_JOB, Brief, Found, Message
from ...core.records import Action, AnyRecord, Bounds, Ending, Finding, Job, Learned, Rules, Task, Volume
from ...store.format import Source
from ...store.reader import Run
from ...store.writer import RunWriter
from ..reduction.planner import Due, Planner
from .live import LiveJob
from .overseer import Overseer

log = logging.getLogger(__name__)


class Outcome(NamedTuple):
    """Of a review."""

    records: list[AnyRecord]
    messages: list[tuple[str, Message]]
    """Each with the prefix of its node."""


class Member(NamedTuple):
    """One agent's part in the run."""

    run: "OpenRun"
    source: Source
    number: int


class OpenRun:
    def __init__(self, folder: Path, job: Job) -> None:
        self.job, self.writer, self.live = job, RunWriter(folder, job), LiveJob(job)
        self.sessions: dict[str, str] = {}
        """By prefix, for the nodes on which it still runs."""
        self.reviewing = self._reviewed = False
        self.brief: Brief | None = None
        self.learned: Learned | None = None
        self.age = 0.0
        self.interrupted = False
        self._planner, self._overseer = Planner(job.key), Overseer(job)
        if self.writer.path.exists():  # the aggregator has been restarted
            with contextlib.suppress(UserError), Run(self.writer.path) as stored:
                for kind in (Task, Rules, Finding, Action, Bounds):
                    self._note(stored.records(kind))

    def _note(self, records: Iterable[AnyRecord]) -> None:
        for record in records:
            self.live.note(record)
            self._overseer.note(record)
            if isinstance(record, Volume):
                self.age = max(self.age, record.through)
            elif isinstance(record, Ending):
                self.interrupted = bool(record.signal)

    def teach(self, learned: Learned) -> None:
        self.learned = learned
        self.writer.add_records([learned])
        if self.brief:
            self.brief.model = learned.model

    def brief_for(self, prefix: str) -> Brief | None:
        """A signature is of the job's first node."""
        return replace(self.brief, signature=None) if self.brief and prefix else self.brief

    def join(self, session: str, host: str, job: Job) -> Member:
        prefix = "" if host == self.job.host else f"{host}/"
        if prefix in self.sessions:
            prefix = f"{host}+{session}/"
        self.sessions[prefix] = session
        return Member(self, Source(session, prefix, job.started_clock), job.number)

    def rejoin(self, member: Member) -> None:
        self._planner.rejoin(member.source.prefix)

    def leave(self, member: Member) -> None:
        del self.sessions[member.source.prefix]
        # A run too short for one window still gets its classes. That is quick, and loads nothing.
        if not self.sessions and not self._reviewed:
            self.conclude(self._review(self._planner.take(final=True), thorough=False, final=True))
        self._planner.remove(member.source.prefix)

    def add(self, member: Member, sequence: int, frames: Frames, records: Iterable[AnyRecord]) -> None:
        """Takes what is the run's from one batch: the job's frames, and the node's."""
        source = member.source
        frames = [pair for pair in frames if pair[0] // STREAMS_PER_JOB in (0, member.number)]
        records = [_qualified(record, source.prefix) for record in records if not isinstance(record, Job)]
        self._note(records)
        self.writer.add(source, sequence, frames, records)
        for stream, frame in frames:
            if stream >= STREAMS_PER_JOB:
                try:
                    self._planner.add(source.prefix, source.zero, stream, frame)
                except ValueError as error:
                    log.warning("a frame of job %s is damaged: %s", self.job.key, error)

    def due_review(self, *, thorough: bool) -> Callable[[], Outcome] | None:
        """Work for another thread, if a new window is complete. Give its outcome to `conclude`."""
        if self.reviewing or not (due := self._planner.take()):
            return None
        self.reviewing = self._reviewed = True
        return partial(self._review, due, thorough=thorough, final=False)

    def conclude(self, outcome: Outcome) -> None:
        self.reviewing = False
        self._note(outcome.records)
        self.writer.add_records(outcome.records)

    def _review(self, due: Due, *, thorough: bool, final: bool) -> Outcome:
        outcome = Outcome([], [])
        try:
            reviews = self._planner.review(due, thorough=thorough, final=final)
            for review in reviews.values():
                outcome.records.extend(filter(None, [review.grouping]))
                outcome.messages.extend(review.plans.items())
            outcome.records.extend(found := self._overseer.review(reviews))
        except Exception:
            # The agents go on with their last plans, which costs only bytes.
            log.exception("cannot review job %s", self.job.key)
            return outcome
        if findings := [record for record in found if isinstance(record, Finding)]:
            outcome.messages.append(("", Found(self.job.key, findings)))
        return outcome


def _qualified(record: AnyRecord, prefix: str) -> AnyRecord:
    """With its own key, and those that it names, made unique over the job's nodes."""
    if not prefix:
        return record
    named = {field: getattr(record, field, None) for field in ("key", "task", "decision")}
    changes: dict[str, object] = {field: prefix + key for field, key in named.items() if key is not None}
    if tasks := getattr(record, "tasks", None):
        changes["tasks"] = [prefix + task for task in tasks]
    return replace(record, **changes)


def ends(records: Iterable[AnyRecord]) -> bool:
    return any(isinstance(record, Ending) for record in records)
