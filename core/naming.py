"""Which run or job a person means."""

from collections.abc import Callable, Sequence
from itertools import chain, islice

from .errors import UserError
from .records import Job

# A scheduler's id that is only a label is looked for in this many of the latest.
MAX_SEARCHED = 10000


def choose(name: str, ids: Sequence[str], job_at: Callable[[int], Job | None], noun: str) -> int:
    """Which of some runs or jobs, oldest first, is meant by an id, a prefix, a scheduler's id or 'last'.

    `job_at` may be slow. Raises LookupError if none is meant.
    """
    latest_first = range(len(ids))[::-1]
    if name == "last":
        matches = [*latest_first[:1]]
    elif name[:1].isdecimal():
        # Ids begin with a letter, so a number can only be a scheduler's. The job's own run goes before
        # one that only bears its label.
        own = (i for i in latest_first if ids[i][1:] == name and (job := job_at(i)) and job.shared)
        labelled = (
            i
            for i in latest_first[:MAX_SEARCHED]
            if (job := job_at(i)) and name in (job.batch_job_id, job.array_task)
        )
        matches = [*islice(chain(own, labelled), 1)]
    else:
        matches = [i for i, key in enumerate(ids) if key == name.lower()][-1:]
        matches = matches or [i for i, key in enumerate(ids) if name and key.startswith(name.lower())]
    if len(distinct := list(dict.fromkeys(ids[i] for i in matches))) > 1:
        examples = " and ".join(distinct[:2])
        raise UserError(f"'{name}' fits {len(distinct)} {noun}s, such as {examples}; give more of the id")
    return matches[-1]


def no_match(name: str, noun: str, *, some: bool) -> UserError:
    remedy = f"`trimtab {noun}s` lists yours" if some else "there are none; start one with `trimtab run`"
    return UserError(f"no {noun} matches '{name}'; {remedy}")


def choose_job(name: str, jobs: Sequence[Job]) -> int:
    try:
        return choose(name, [job.key for job in jobs], jobs.__getitem__, "job")
    except LookupError:
        raise no_match(name, "job", some=bool(jobs)) from None
