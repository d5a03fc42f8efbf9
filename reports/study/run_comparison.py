"""Two runs, or two sets of tagged runs, side by side."""

from typing import Any, NamedTuple

from ...analysis.differences import ratio
from ...analysis.soft import likeness
from ...clients.output import say
from ...clients.runs import list_runs, open_run
from ...core.errors import UserError
from ...core.provenance import differences
from ...core.records import Summary
from ...core.text import counted
from ...experiments.measures import exact_totals
from ...experiments.spec import TIME
from ..run.report import describe_job, provenance_of

# The systems of this many runs in a set are looked at.
MAX_OPENED = 20


class _Side(NamedTuple):
    runs: list[Summary]
    facts: list[dict[str, str]]

    def totals(self) -> list[dict[str, float]]:
        return [
            {TIME: run.wall_seconds} | exact_totals(run.ending.cpu_seconds, run.ending.totals)
            for run in self.runs
            if run.ending
        ]


def _sound(run: Summary) -> bool:
    return run.state == "finished" and not (run.ending and run.ending.exit_code) and run.wall_seconds > 0


def _side(name: str, stored: list[Summary]) -> _Side:
    key, tagged, value = name.partition("=")
    chosen, facts = (
        [run for run in stored if run.job.tags.get(key) == value] if tagged and "/" not in key else None,
        [],
    )
    if chosen == []:
        raise UserError(f"no run has the tag {name}; give one with `trimtab run --tag {name}`")
    if chosen and (failed := sum(not _sound(run) for run in chosen)):
        say(f"trimtab: {counted(failed, 'run')} with {name} failed or did not finish, and will not count.")
    for one in [run.job.key for run in chosen if _sound(run)][-MAX_OPENED:] if chosen else [name]:
        with open_run(one, samples=False) as run:
            chosen = chosen or [run.summary()]
            facts.append(provenance_of(run) | {"command": describe_job(run.job)["command"]})
    if not (sound := [*filter(_sound, chosen or ())]):
        raise UserError(f"{name} failed or did not finish, so its time means nothing; choose another")
    return _Side(sound, facts)


def compare_runs(a: str, b: str) -> dict[str, Any]:
    """A single run's spread is judged from the other runs of its command, with its tags, on its host."""
    stored = list_runs() if "=" in a + b else []
    sides = _side(a, stored), _side(b, stored)
    compared = {run.job.key for side in sides for run in side.runs}
    kinds = {(*s.runs[0].job.argv, s.runs[0].job.host): s.runs[0].job for s in sides if len(s.runs) == 1}
    others = [
        [
            r.wall_seconds
            for r in stored or list_runs(like=job)
            if _sound(r)
            and r.job.key not in compared
            and (r.job.argv, r.job.host, r.job.tags) == (job.argv, job.host, job.tags)
        ]
        for job in kinds.values()
    ]
    first, second = ([run.wall_seconds for run in side.runs] for side in sides)
    return {
        "a": a, "b": b, "seconds": [first, second], "ratio": ratio(first, second, others)._asdict(),
        "differences": differences(*(side.facts for side in sides)),
        **likeness(*(side.totals() for side in sides)),
    }  # fmt: skip
