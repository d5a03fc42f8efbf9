"""Tells a job's owner that it is hung, idle or running out of memory, and each week what was wasted."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from pathlib import Path
from string import Template
from typing import NamedTuple

import msgspec

from ...core.atomic_write import atomic_write
from ...core.messages import UsageReply
from ...core.records import Finding
from ...core.settings import WEEKDAYS, NoticeKind, NotifySettings
from ...core.text import printable
from ...core.users import uid_named, user_name
from .delivery import Notice, deliver
from .live import SILENT_SECONDS, Live
from .slurm import Attempt

DAY_SECONDS = 86400
# Of one CPU. A job that drives a GPU uses far more.
IDLE_USE = 0.02
RETRY_SECONDS = 60
REMEMBERED_SECONDS = 60 * DAY_SECONDS
DIGEST_HOUR = 8
DIGEST_JOBS = 3
_ENDING = "$finding\n$advice\n\n`trimtab report $job` says more."
# The first line of each is the subject.
TEXTS: dict[NoticeKind, str] = {
    "hung": f"Job $job ($name) seems to be hung\n{_ENDING}",
    "memory_growth": f"Job $job ($name) is running out of memory\n{_ENDING}",
    "idle": f"Job $job ($name) is idle\n{_ENDING}",
    "digest": (
        "Your jobs wasted $wasted_hours core-hours this week\n"
        "Your $jobs jobs were given $allocated_hours core-hours. They wasted $wasted_hours, and trimtab's"
        " repairs saved $saved_hours.\n\nThose that wasted most:\n\n$worst"
    ),
}


class _Sent(msgspec.Struct):
    """What has been sent, kept on disk so that a restart repeats nothing."""

    warnings: dict[str, tuple[int, float]] = {}
    """By job and kind, to whom and when."""
    digest_day: str = ""
    digest_users: list[str] = []
    digest_done: bool = False


class _Running(NamedTuple):
    """A job that holds its allocation now."""

    id: str
    uid: int
    name: str
    nodes: list[str]
    cpu_seconds: float
    findings: list[Finding]


class Notices:
    """Decides what to send, and to whom. One thread calls it."""

    def __init__(self, file: Path, live: Live) -> None:
        self._file, self._live, self._sent, self._retry_at = file, live, _Sent(), 0.0
        self._busy: dict[str, tuple[float, float]] = {}
        """When each job was last seen to work, and its CPU time then."""
        with contextlib.suppress(OSError, msgspec.DecodeError):
            self._sent = msgspec.json.decode(file.read_bytes(), type=_Sent)

    def warn(self, settings: NotifySettings, now: float, allocations: Sequence[Attempt]) -> None:
        """Each job gets one notice of each kind."""
        busy, self._busy = self._busy, {}
        for job in self._running(allocations):
            since, cpu_before = busy.get(job.id, (now, job.cpu_seconds))
            heard = all(now - self._live.seen_unix(node) < SILENT_SECONDS for node in job.nodes)
            if not heard or abs(job.cpu_seconds - cpu_before) > IDLE_USE * 60 * settings.idle_minutes:
                since, cpu_before = now, job.cpu_seconds
            self._busy[job.id] = since, cpu_before
            troubles = {f.kind: (f.text, f.advice) for f in job.findings}
            if now - since >= 60 * settings.idle_minutes and "hung" not in troubles:
                text = f"It has used under {IDLE_USE:.0%} of one CPU for {settings.idle_minutes:g} minutes."
                troubles["idle"] = text, "If you no longer need it, cancel it, so that others can run."
            for kind in settings.about:
                if kind in troubles and self._may_warn(settings, now, job, kind):
                    fields = {"job": job.id, "name": job.name, "nodes": " ".join(job.nodes)}
                    fields |= dict(zip(("finding", "advice"), troubles[kind], strict=True))
                    if self._send(settings, now, kind, job.uid, {k: printable(v) for k, v in fields.items()}):
                        self._sent.warnings[f"{job.id} {kind}"] = job.uid, now
                        self._save(now)

    def _running(self, allocations: Sequence[Attempt]) -> Iterator[_Running]:
        """An allocation in which nothing runs is known only to Slurm."""
        unseen = {attempt.job: attempt for attempt in allocations}
        for live in list(self._live.jobs.values()):
            if live.job.mode == "batch" and (number := live.job.batch_job_id):
                usages, attempt = list(live.usages.values()), unseen.pop(number, None)
                yield _Running(
                    number,
                    live.job.uid,
                    attempt.record.name if attempt else "".join(live.job.argv[:1]),
                    attempt.record.nodes if attempt else sorted({live.job.host, *(u.host for u in usages)}),
                    sum(usage.cpu_seconds for usage in usages),
                    live.findings(),
                )
        for attempt in unseen.values():
            if attempt.record.state == "RUNNING" and not attempt.scripted:
                yield _Running(attempt.job, attempt.uid, attempt.record.name, attempt.record.nodes, 0.0, [])

    def _may_warn(self, settings: NotifySettings, now: float, job: _Running, kind: str) -> bool:
        if f"{job.id} {kind}" in self._sent.warnings:
            return False
        today = sum(uid == job.uid and now - at < DAY_SECONDS for uid, at in self._sent.warnings.values())
        return today < settings.per_user_per_day

    def digest(self, settings: NotifySettings, now: float, week: Callable[[int | None], UsageReply]) -> None:
        """`week` gives the last seven days of one user, or of all."""
        today, sent = datetime.fromtimestamp(now), self._sent
        if WEEKDAYS[today.weekday()] != settings.digest or today.hour < DIGEST_HOUR or now < self._retry_at:
            return
        if sent.digest_day != (day := today.date().isoformat()):
            sent.digest_day, sent.digest_users, sent.digest_done = day, [], False
        if sent.digest_done:
            return
        for row in week(None).tables["user"]:
            if row.key in sent.digest_users or row.wasted_cpu_seconds < 3600 * settings.digest_hours:
                continue
            uid = uid_named(row.key)
            lines = []
            for own in (job.charges for job in week(uid).worst[:DIGEST_JOBS]):
                lines += [f"{own.whole.key} ({own.name}): {_hours(own.whole.wasted_cpu_seconds)} core-hours."]
                lines += [
                    f"  {text}" for text in (own.trouble, own.cure and f"Next time: {own.cure}") if text
                ]
            fields = {
                "jobs": str(row.jobs),
                "allocated_hours": _hours(row.allocated_cpu_seconds),
                "wasted_hours": _hours(row.wasted_cpu_seconds),
                "saved_hours": _hours(row.saved_cpu_seconds),
                "worst": "\n".join(map(printable, lines)),
            }
            if not self._send(settings, now, "digest", uid, fields):
                return
            sent.digest_users.append(row.key)
            self._save(now)
        sent.digest_done = True
        self._save(now)

    def _send(
        self, settings: NotifySettings, now: float, kind: NoticeKind, uid: int, fields: dict[str, str]
    ) -> bool:
        if now < self._retry_at:
            return False
        user = user_name(uid)
        text = Template(settings.texts.get(kind, TEXTS[kind])).safe_substitute(fields, user=user)
        subject, _, body = text.partition("\n")
        if not (sent := deliver(settings, Notice(kind, user, fields.get("job"), subject, body))):
            self._retry_at = now + RETRY_SECONDS
        return sent

    def _save(self, now: float) -> None:
        sent = self._sent
        sent.warnings = {key: to for key, to in sent.warnings.items() if now - to[1] < REMEMBERED_SECONDS}
        with atomic_write(self._file) as file:
            file.write(msgspec.json.encode(sent))


def _hours(seconds: float) -> str:
    return f"{seconds / 3600:,.1f}"
