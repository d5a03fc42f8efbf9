"""What a caller may hand to the agent. The kernel says who is calling, whatever the job claims."""

import os
import re

import msgspec

from ...core.errors import UserError
from ...core.identity import read_task_stat
from ...core.records import Job
from ...core.settings import MIN_INTERVAL_SECONDS
from ...core.users import owner_of
from ...rules.model import RuleBase
from ..transport.unix import Caller

# The agent's time is shared, so these bound what a user who is no admin can ask of it.
MAX_USER_JOBS = 1024
MAX_USER_RULE_BYTES = 2**17
MIN_USER_INTERVAL_SECONDS = 0.1


def admit(job: Job, caller: Caller, *, admin: bool, others: int) -> RuleBase | None:
    """Fills in the job's user, and gives its own rules. `others` counts the jobs that the caller has here."""
    if not re.fullmatch(r"[a-f][0-9a-f]{1,31}", job.key) or job.mode == "batch":
        raise UserError("that is no id for a job")
    # For `trimtab run`, the caller is its monitor.
    stat = read_task_stat(caller.pid)
    if job.owner.id not in (caller.pid, stat and stat.ppid):
        raise UserError("the agent cannot see this process by the same PID; is it in a container?")
    uid = owner_of(job.root.id) if job.root.alive() else None
    if uid not in (None, caller.uid) and not admin and caller.uid != os.geteuid():
        raise PermissionError(f"process {job.root.id} is another user's")
    job.uid = caller.uid if uid is None or job.mode == "run" else uid
    least = MIN_INTERVAL_SECONDS if admin else MIN_USER_INTERVAL_SECONDS
    if not admin and others >= MAX_USER_JOBS:
        raise UserError(f"one user may hand this agent {MAX_USER_JOBS} jobs")
    if not admin and len(msgspec.msgpack.encode(job.rules)) > MAX_USER_RULE_BYTES:
        raise UserError("the rules are too large for an agent that others share; use some 300 at most")
    job.interval_seconds = job.interval_seconds and max(least, job.interval_seconds)
    if os.geteuid() not in (0, job.uid):  # it may not stop another user's processes
        job.allow = [word for word in job.allow if word != "slice"]
    try:
        return None if job.rules is None else msgspec.convert(job.rules, RuleBase)
    except (msgspec.ValidationError, RecursionError) as error:
        raise UserError(f"its rules are damaged ({error})") from None
