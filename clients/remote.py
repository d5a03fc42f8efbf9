"""Asks this host's agents and aggregators, and through them the cluster's, about live jobs."""

import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from ..core import clock, paths
from ..core.errors import RefusedError, UserError
from ..core.messages import AnyMessage, Command, JobList, ListJobs, Message, Refused, Reply
from ..core.naming import choose_job
from ..core.records import Job
from ..daemon.transport.unix import UnixClient
from .output import say

LIST_SECONDS = 2.5
COMMAND_SECONDS = 10


class ReachableJob(NamedTuple):
    """A live job, with the socket of a service that knows it."""

    job: Job
    address: Path
    """The best through which to steer it."""


def ask(address: Path, question: Message, seconds: float) -> AnyMessage | None:
    """None if nothing listens there. Raises RefusedError for a refusal, and TimeoutError for silence."""
    with contextlib.closing(UnixClient(address)) as connection:
        if connection.closed:
            return None
        connection.send(question)
        if not (answers := connection.receive(seconds)):
            raise TimeoutError
    if isinstance(answers[0], Refused):
        raise RefusedError(answers[0].kind, answers[0].reason)
    return answers[0]


def ask_each(
    addresses: list[Path], question: Message, seconds: float, skipped: Callable[[str], None] = say
) -> list[tuple[Path, AnyMessage]]:
    """All at once, so that one that is down costs only its own wait, and its own part of the answer."""
    deadline, found = clock.now() + seconds, []
    with contextlib.ExitStack() as stack:
        opened = {
            address: stack.enter_context(contextlib.closing(UnixClient(address))) for address in addresses
        }
        for connection in (
            connections := {
                address: connection for address, connection in opened.items() if not connection.closed
            }
        ).values():
            connection.send(question)
        for address, connection in connections.items():
            answer = next(iter(connection.receive(deadline - clock.now())), Refused("it does not answer"))
            if isinstance(answer, Refused):
                skipped(f"trimtab: what is behind {address} is left out: {answer.reason}")
            else:
                found.append((address, answer))
    return found


def live_jobs(skipped: Callable[[str], None] = say) -> list[ReachableJob]:
    """Oldest first. An aggregator knows all of a job's nodes; an agent still steers its own without one."""
    own, system = paths.runtime_folder(), paths.system_runtime_folder()
    agents = [folder / paths.AGENT_DOOR for folder in (own, system) if folder]
    addresses = [
        *paths.aggregator_sockets(own),
        *(paths.aggregator_sockets(system) if system else ()),
        *agents,
    ]
    answers = [
        pair
        for pair in ask_each(addresses, ListJobs(), LIST_SECONDS, skipped)
        if isinstance(pair[1], JobList)
    ]
    found: dict[str, ReachableJob] = {}
    for address, answer in sorted(answers, key=lambda pair: not getattr(pair[1], "steerable", False)):
        for job in answer.jobs if isinstance(answer, JobList) else ():
            if address.parent != own or job.shared or job.owner.alive() or job.host != paths.host_name():
                found.setdefault(job.key, ReachableJob(job, address))
    return sorted(found.values(), key=lambda live: live.job.started_unix)


def find_job(name: str) -> ReachableJob:
    if not (found := live_jobs()):
        raise UserError(
            f"no job matches '{name}': none is running; `trimtab runs` lists those that have ended"
        )
    return found[choose_job(name, [live.job for live in found])]


def command(
    live: ReachableJob, knobs: dict[str, str], *, undo: bool = False, ranks: Sequence[int] = ()
) -> str:
    """Returns once the agents have made the change and read it back."""
    with contextlib.suppress(TimeoutError):
        asked = Command(live.job.key, knobs, undo, ranks=list(ranks))
        if isinstance(reply := ask(live.address, asked, COMMAND_SECONDS), Reply):
            if not reply.ok:
                raise UserError(reply.text)
            return reply.text
    raise UserError(f"an agent of job {live.job.key} does not answer; check that it is running")
