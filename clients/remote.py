"""Asks this host's agents and aggregators, and through them the cluster's, about live jobs."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from ..core import paths
from ..core.errors import UserError
from ..core.messages import AnyMessage, Command, JobList, ListJobs, Message, Refused, Reply
from ..core.records import Job
from ..daemon.doors import Line
from ..store.folder import choose_job
from .output import say

LIST_SECONDS = 2.5
COMMAND_SECONDS = 10


class LiveJob(NamedTuple):
    job: Job
    door: Path
    """The best at which to steer it."""


def ask(door: Path, question: Message, seconds: float) -> AnyMessage | None:
    """None if nothing listens there. Raises UserError for a refusal, and TimeoutError for silence."""
    with contextlib.closing(Line(door)) as line:
        if line.closed:
            return None
        line.send(question)
        if not (answers := line.receive(seconds)):
            raise TimeoutError
    if isinstance(answers[0], Refused):
        raise UserError(answers[0].reason)
    return answers[0]


def ask_each(doors: list[Path], question: Message, seconds: float) -> list[tuple[Path, AnyMessage]]:
    """All at once, so that one that is down costs only its own wait, and its own part of the answer."""

    def one(door: Path) -> AnyMessage | None:
        try:
            return ask(door, question, seconds)
        except (TimeoutError, UserError) as error:
            say(f"trimtab: what is behind {door} is left out: {str(error) or 'it does not answer'}")
            return None

    with ThreadPoolExecutor(16) as pool:
        return [(door, answer) for door, answer in zip(doors, pool.map(one, doors), strict=True) if answer]


def live_jobs() -> list[LiveJob]:
    """Oldest first. An aggregator knows all of a job's nodes; an agent still steers its own without one."""
    own, system = paths.runtime_folder(), paths.system_runtime_folder()
    agents = [folder / paths.AGENT_DOOR for folder in (own, system) if folder]
    doors = [*paths.aggregator_doors(own), *(paths.aggregator_doors(system) if system else ()), *agents]
    answers = [pair for pair in ask_each(doors, ListJobs(), LIST_SECONDS) if isinstance(pair[1], JobList)]
    found: dict[str, LiveJob] = {}
    for door, answer in sorted(answers, key=lambda pair: not getattr(pair[1], "steerable", False)):
        for job in answer.jobs if isinstance(answer, JobList) else ():
            if door.parent != own or job.shared or job.owner.alive() or job.host != paths.host_name():
                found.setdefault(job.key, LiveJob(job, door))
    return sorted(found.values(), key=lambda live: live.job.started_unix)


def command(job_name: str, knobs: dict[str, str], *, undo: bool = False) -> tuple[Job, str]:
    """Returns once the agent has made the change and read it back."""
    found = live_jobs()
    job, door = found[choose_job(job_name, [live.job for live in found])]
    with contextlib.suppress(TimeoutError):
        if isinstance(reply := ask(door, Command(job.key, knobs, undo), COMMAND_SECONDS), Reply):
            if not reply.ok:
                raise UserError(reply.text)
            return job, reply.text
    raise UserError(f"an agent of job {job.key} does not answer; check that it is running")
