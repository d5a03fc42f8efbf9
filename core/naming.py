"""Which run or job a person means."""

from collections.abc import Callable, Sequence

from .errors import UserError
from .records import Job


def choose(name: str, ids: Sequence[str], batch_ids: Callable[[], Sequence[str | None]], noun: str) -> int:
    """Which of some runs or jobs, oldest first, is meant by an id, a prefix, a scheduler's id or 'last'.

    Raises LookupError if none is.
    """
    if name == "last":
        matches = [*range(len(ids))][-1:]
    elif name[:1].isdecimal():
        # Ids begin with a letter, so a number can only be a scheduler's. Of its runs, take the last.
        matches = [i for i, key in enumerate(ids) if key[1:] == name and key[0] > "f"][-1:]
        matches = matches or [i for i, batch_id in enumerate(batch_ids()) if batch_id == name][-1:]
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
        return choose(name, [job.key for job in jobs], lambda: [job.batch_job_id for job in jobs], "job")
    except LookupError:
        raise no_match(name, "job", some=bool(jobs)) from None
