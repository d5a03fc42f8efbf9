"""Asks this host's aggregators, private or not, about their live jobs."""

from ..core import paths
from ..core.errors import UserError
from ..core.messages import AnyMessage, Command, JobList, ListJobs, Message, Reply
from ..core.records import Job
from ..daemon import sockets
from ..store.folder import choose_job
from .output import say

LIST_SECONDS = 2
COMMAND_SECONDS = 10


def _ask(endpoint: str, question: Message, seconds: int) -> AnyMessage | None:
    with sockets.connect(endpoint, queue=True) as socket:
        socket.linger = 0
        sockets.send(socket, question)
        socket.poll(1000 * seconds)
        return next((answer for _, answer in sockets.drain(socket)), None)


def live_jobs() -> list[tuple[str, Job]]:
    """Each with its aggregator's endpoint, oldest first."""
    found: list[tuple[str, Job]] = []
    for endpoint in sockets.local_aggregators(paths.runtime_folder()):
        if isinstance(answer := _ask(endpoint, ListJobs(), LIST_SECONDS), JobList):
            found += [(endpoint, job) for job in answer.jobs if job.owner.alive()]
        elif sockets.listening(endpoint):
            say(f"trimtab: the aggregator at {endpoint} does not answer, so its jobs are left out")
    return sorted(found, key=lambda pair: pair[1].started_unix)


def command(job_name: str, knobs: dict[str, str], *, undo: bool = False) -> tuple[Job, str]:
    """Returns once the agent has made the change and read it back."""
    found = live_jobs()
    endpoint, job = found[choose_job(job_name, [job for _, job in found])]
    reply = _ask(endpoint, Command(job.key, knobs, undo), COMMAND_SECONDS)
    if not isinstance(reply, Reply):
        raise UserError(f"the agent of job {job.key} does not answer; check that it is running")
    if not reply.ok:
        raise UserError(reply.text)
    return job, reply.text
