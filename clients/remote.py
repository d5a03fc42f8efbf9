"""Asks this host's agents and aggregators, and through them the cluster's, about live jobs."""

import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from ..core import clock, paths
from ..core.errors import UserError
from ..core.messages import AnyMessage, Command, JobList, ListJobs, Message, Refused, Reply
from ..core.naming import choose_job
from ..core.records import Job
from ..daemon.transport.unix import UnixClient
from .output import say

LIST_SECONDS = 2.5
COMMAND_SECONDS = 10


class LiveJob(NamedTuple):
    job: Job
    door: Path
    """The best at which to steer it."""


def ask(door: Path, question: Message, seconds: float) -> AnyMessage | None:
    """None if nothing listens there. Raises UserError for a refusal, and TimeoutError for silence."""
    with contextlib.closing(UnixClient(door)) as line:
        if line.closed:
            return None
        line.send(question)
        if not (answers := line.receive(seconds)):
            raise TimeoutError
    if isinstance(answers[0], Refused):
        raise UserError(answers[0].reason)
    return answers[0]


def ask_each(
    doors: list[Path], question: Message, seconds: float, skipped: Callable[[str], None] = say
) -> list[tuple[Path, AnyMessage]]:
    """All at once, so that one that is down costs only its own wait, and its own part of the answer."""
    deadline, found = clock.now() + seconds, []
    with contextlib.ExitStack() as stack:
        opened = {door: stack.enter_context(contextlib.closing(UnixClient(door))) for door in doors}
        for line in (lines := {door: line for door, line in opened.items() if not line.closed}).values():
            line.send(question)
        for door, line in lines.items():
            answer = next(iter(line.receive(deadline - clock.now())), Refused("it does not answer"))
            if isinstance(answer, Refused):
                skipped(f"trimtab: what is behind {door} is left out: {answer.reason}")
            else:
                found.append((door, answer))
    return found


def live_jobs(skipped: Callable[[str], None] = say) -> list[LiveJob]:
    """Oldest first. An aggregator knows all of a job's nodes; an agent still steers its own without one."""
    own, system = paths.runtime_folder(), paths.system_runtime_folder()
    agents = [folder / paths.AGENT_DOOR for folder in (own, system) if folder]
    doors = [*paths.aggregator_doors(own), *(paths.aggregator_doors(system) if system else ()), *agents]
    answers = [
        pair for pair in ask_each(doors, ListJobs(), LIST_SECONDS, skipped) if isinstance(pair[1], JobList)
    ]
    found: dict[str, LiveJob] = {}
    for door, answer in sorted(answers, key=lambda pair: not getattr(pair[1], "steerable", False)):
        for job in answer.jobs if isinstance(answer, JobList) else ():
            if door.parent != own or job.shared or job.owner.alive() or job.host != paths.host_name():
                found.setdefault(job.key, LiveJob(job, door))
    return sorted(found.values(), key=lambda live: live.job.started_unix)


def find_job(name: str) -> LiveJob:
    if not (found := live_jobs()):
        raise UserError(
            f"no job matches '{name}': none is running; `trimtab runs` lists those that have ended"
        )
    return found[choose_job(name, [live.job for live in found])]


def command(live: LiveJob, knobs: dict[str, str], *, undo: bool = False, ranks: Sequence[int] = ()) -> str:
    """Returns once the agents have made the change and read it back."""
    with contextlib.suppress(TimeoutError):
        asked = Command(live.job.key, knobs, undo, ranks=list(ranks))
        if isinstance(reply := ask(live.door, asked, COMMAND_SECONDS), Reply):
            if not reply.ok:
                raise UserError(reply.text)
            return reply.text
    raise UserError(f"an agent of job {live.job.key} does not answer; check that it is running")
