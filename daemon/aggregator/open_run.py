"""One job while it runs, over all its nodes: its file, its plans, and the rules that compare its ranks."""

import contextlib
import logging
import math
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from ...core.errors import UserError
from ...core.frames.playback import Frames
from ...core.identity import TaskId
from ...core.messages import STREAMS_PER_JOB, Found, Message, PriorRuns
from ...core.records import (
    Accounting,
    Action,
    AnyRecord,
    Bounds,
    Ending,
    Event,
    Finding,
    Gap,
    Grouping,
    Job,
    Note,
    Phase,
    PhaseModel,
    Rules,
    Task,
    Usage,
    Volume,
)
from ...store.folder import RunFolder
from ...store.format import Source
from ...store.nodes import qualified
from ...store.reader import Run
from ...store.writer import RunWriter
from ..reduction.planner import Due, Planner, Review
from .live import LiveJob
from .rank_rules import RankRules
from .slurm import Attempt

log = logging.getLogger(__name__)

# Slurm waits two minutes before it starts a requeued job again.
RESTART_SECONDS = 100.0
# How far a node's clock may be from the scheduler's, which counts whole seconds.
SKEW_SECONDS = 3.0
# Several times what an agent ever puts in one batch.
MAX_BATCH_VALUES = 2**23
TOOK_TURNS = (
    "The aggregator had more nodes than it can compare at once, so they took turns. Every sample is stored,"
    " but the classes cover only some tasks, and a straggler may have been found late, or not at all."
)
_JOB_ID = re.compile(r"[0-9a-z]{1,32}")
_YEAR_3000 = 32503680000
_OPTIONS = ("cpus", "steer", "exact", "allow", "probe", "counters", "tags", "tolerances", "interval_seconds")


class ReviewResult(NamedTuple):
    """What one review of a run's classes and ranks gave."""

    records: list[AnyRecord]
    messages: list[tuple[str, Message]]
    """Each with the prefix of its node."""


class NodePart(NamedTuple):
    """One agent's part in the run."""

    run: "OpenRun"
    source: Source
    number: int
    offset: float
    """From the run's start to that of the job on its node."""


class OpenRun:
    """A run that agents are still adding to."""

    def __init__(self, folder: Path, job: Job) -> None:
        self.job, self.writer, self.live = job, RunWriter(folder, job), LiveJob(job)
        self.sessions: dict[str, str] = {}
        """By prefix, for the nodes on which it still runs."""
        self.hosts: set[str] = set()
        self.reviewing = False
        self.priors: PriorRuns | None = None
        self.learned: PhaseModel | None = None
        self.age = 0.0
        self.interrupted = False
        self.accounting: Accounting | None = None
        self.indexed: tuple[Path, int] = self.writer.path, -1
        """Its path and its number of nodes, when the index last heard of it."""
        self._planner, self._rank_rules = Planner(job.key), RankRules(job)
        if self.writer.path.exists():  # the aggregator has been restarted
            with contextlib.suppress(UserError), Run(self.writer.path) as stored:
                for kind in (Task, Rules, Finding, Action, Bounds, Usage, Gap, Phase):
                    self._note(stored.records(kind))
                self.accounting, self.hosts = stored.accounting, stored.hosts()

    def _note(self, records: Iterable[AnyRecord]) -> None:
        for record in records:
            self.live.note(record)
            self._rank_rules.note(record)
            if isinstance(record, Volume):
                self.age = max(self.age, record.through)
            elif isinstance(record, Ending):
                self.interrupted = bool(record.signal)

    def set_model(self, learned: PhaseModel) -> None:
        self.learned = learned
        self.writer.add_records([learned])
        if self.priors:
            self.priors.model = learned.model

    def priors_for(self, prefix: str) -> PriorRuns | None:
        """A baseline is of the job's first node."""
        return replace(self.priors, baseline=None) if self.priors and prefix else self.priors

    def join(self, session: str, job: Job) -> NodePart:
        first = self.job
        prefix = "" if job.host == first.host else f"{job.host}/"
        if prefix in self.sessions:
            prefix = f"{job.host}+{len(self.sessions)}/"
        self.sessions[prefix] = session
        self.hosts.add(job.host)
        # One node's own clock never steps. Between nodes, only the time of day can be compared.
        same_clock = (job.host, job.boot_id) == (first.host, first.boot_id)
        offset = (
            job.started_clock - first.started_clock if same_clock else job.started_unix - first.started_unix
        )
        return NodePart(self, Source(session, prefix, job.started_clock - offset), job.number, offset)

    def amend(self, part: NodePart, job: Job) -> bool:
        """Takes the options of a `trimtab run` inside the job. Says whether that has named its program."""
        if part.source.prefix:
            return False
        named = bool(job.program) and not self.job.program
        fields = [*_OPTIONS, *(() if self.job.program else ("argv", "program"))]
        self.job = self.live.job = replace(self.job, **{field: getattr(job, field) for field in fields})
        self.writer.refile(self.job)
        return named

    def add_attempt(self, attempt: Attempt, watching: Collection[str]) -> bool:
        """Takes the scheduler's record, and says whether it is new. `watching` has the nodes with agents."""
        seen = (usage.host for usage in self.live.usages.values())
        known = {*watching, *seen, *(self.accounting.served if self.accounting else ())}
        record = replace(attempt.record, served=[node for node in attempt.record.nodes if node in known])
        if record == self.accounting:
            return False
        self.accounting = record
        self.writer.add_records([record])
        self._note([record])
        if attempt.array_task != self.job.array_task:
            self.job = self.live.job = replace(self.job, array_task=attempt.array_task)
            self.writer.refile(self.job)
        return True

    def rejoin(self, part: NodePart) -> None:
        self._planner.rejoin(part.source.prefix)

    def set_aside(self, part: NodePart) -> None:
        """Its frames go undecoded until its turn comes."""
        self._planner.remove(part.source.prefix)
        self.writer.add_records([Note("turns", TOOK_TURNS)])

    def leave(self, part: NodePart) -> list[Found]:
        """Gives the last findings, for the summary of the node that leaves."""
        del self.sessions[part.source.prefix]
        result = ReviewResult([], [])
        # Its ranks are judged to the end, and a run too short for one window still gets its classes.
        # That is quick, and loads nothing.
        if not self.sessions and not self.reviewing:
            self.conclude(result := self._review(self._planner.review_ending, self._planner.take(final=True)))
        self._planner.remove(part.source.prefix)
        return [message for _, message in result.messages if isinstance(message, Found)]

    def add(
        self, part: NodePart, sequence: int, frames: Frames, records: Iterable[AnyRecord], *, decode: bool
    ) -> str | None:
        """Takes what is the run's from one batch: the job's frames, and the node's. Gives any damage."""
        source, damage, room = part.source, None, MAX_BATCH_VALUES
        frames = [pair for pair in frames if pair[0] // STREAMS_PER_JOB in (0, part.number)]
        records = [qualified(r, source.prefix, part.offset) for r in records if _may_send(r)]
        for stream, frame in frames if decode else ():
            try:
                if (
                    stream >= STREAMS_PER_JOB
                    and (room := room - self._planner.add(source.prefix, source.zero, stream, frame)) < 0
                ):
                    raise ValueError("its frames expand past the limit")
            except ValueError as error:
                frames, damage = [], str(error)
                break
        self._note(records)
        self.writer.add(source, sequence, frames, records)
        return damage

    def due_review(self, *, thorough: bool) -> Callable[[], ReviewResult] | None:
        """Work for another thread, if a new window is complete. Give its result to `conclude`."""
        if self.reviewing or not (due := self._planner.take()):
            return None
        self.reviewing = True
        return partial(self._review, partial(self._planner.review, thorough=thorough), due)

    def conclude(self, result: ReviewResult) -> None:
        self.reviewing = False
        self._note(result.records)
        self.writer.add_records(result.records)

    def _review(self, review_scopes: Callable[[Due], dict[str, Review]], due: Due) -> ReviewResult:
        result = ReviewResult([], [])
        try:
            reviews = review_scopes(due)
            for review in reviews.values():
                result.records.extend(filter(None, [review.grouping]))
                result.messages.extend(review.plans.items())
            result.records.extend(found := self._rank_rules.review(reviews))
        except Exception:
            # The agents go on with their last plans, which costs only bytes.
            log.exception("cannot review job %s", self.job.key)
            return result
        if findings := [record for record in found if isinstance(record, Finding)]:
            result.messages.append(("", Found(self.job.key, findings)))
        return result


def _may_send(record: AnyRecord) -> bool:
    """A key with a slash would be another node's."""
    return not isinstance(record, PhaseModel | Grouping | Event | Accounting) and (
        isinstance(record, Note) or "/" not in record.key
    )


def open_run(folder: RunFolder, job: Job) -> OpenRun:
    """A scheduler's job goes on in the run that it already has, unless it has been started anew since."""
    # The id and the start time become a file's name.
    if not (
        _JOB_ID.fullmatch(job.key) and 0 <= job.started_unix < _YEAR_3000 and abs(job.started_clock) < 1e12
    ):
        raise UserError("its id or its start is malformed")
    for path in folder.with_id(job.key)[::-1] if job.mode == "batch" else ():
        with contextlib.suppress(UserError, OSError), Run(path) as stored:
            if _continues(job, stored):
                job = stored.job
                break
    job.rules = _shared(msgspec.msgpack.encode(job.rules))
    return OpenRun(folder.path, job)


def _continues(job: Job, stored: Run) -> bool:
    """Whether a job that a node has found is of the same start as a stored run."""
    began, record = job.started_unix - stored.job.started_unix, stored.accounting
    if stored.job.uid != job.uid or began < -RESTART_SECONDS:
        return False
    if not stored.ending:
        return not record or record.state != "REQUEUED" or began < stored.recorded_seconds()
    if began < stored.ending.wall_seconds:
        return True
    # A batch script runs from a job's start to its end, so only an agent that stopped can have missed more.
    scripted = any(task.step == "batch" for task in stored.records(Task))
    if scripted and not any(note.key == "stopped" for note in stored.records(Note)):
        return False
    if record and record.state == "RUNNING":
        return True
    if record and record.ended_unix:
        return job.started_unix < record.ended_unix + SKEW_SECONDS
    return began < stored.ending.wall_seconds + RESTART_SECONDS


def run_of_attempt(
    folder: RunFolder, key: str, attempt: Attempt, known: OpenRun | None, watching: Sequence[str]
) -> OpenRun | None:
    """The run of one start of a job. If there is none, one is made once the job has ended on our nodes."""
    record = attempt.record

    def fits(job: Job, own: Accounting | None) -> bool:
        if own:
            return own.started_unix == record.started_unix
        latest = (record.ended_unix or math.inf) + SKEW_SECONDS
        return job.uid == attempt.uid and record.started_unix - SKEW_SECONDS < job.started_unix < latest

    if known and fits(known.job, known.accounting):
        return known
    for path in folder.with_id(key):
        with contextlib.suppress(UserError, OSError), Run(path) as stored:
            if fits(stored.job, stored.accounting):
                return OpenRun(folder.path, stored.job)
    if not (watching and record.ended_unix):
        return None
    nobody = TaskId(0, 0)
    job = Job(
        key, argv=[record.name], mode="batch", uid=attempt.uid, host=watching[0], boot_id="",
        started_unix=record.started_unix, started_clock=0.0, root=nobody, owner=nobody, cpus=[], steer=False,
        scheduler="slurm", batch_job_id=attempt.job, slurm_job_id=attempt.job,
    )  # fmt: skip
    run = OpenRun(folder.path, job)
    run.writer.add_records([Ending(wall_seconds=record.ended_unix - record.started_unix, cpu_seconds=0.0)])
    return run


@lru_cache(16)
def _shared(rules: bytes) -> dict[str, Any] | None:
    """Most jobs have the same rules, and a thousand copies would take over 100 MiB."""
    return msgspec.msgpack.decode(rules)


def ends(records: Iterable[AnyRecord]) -> bool:
    return any(isinstance(record, Ending) for record in records)
