"""Made-up runs, for the tests of detectors, advice and summaries."""

from simulation import new_job

from trimtab.control.advice import next_time
from trimtab.control.detectors.base import RunTotals
from trimtab.control.findings import diagnose
from trimtab.core.records import Action, Ending, Finding, Libraries, Task, Totals, Volume
from trimtab.reports.run.summary import summarise

WALL = 20.0


def held(kind, seconds=WALL, unless=(), advice="", **evidence):
    """A finding of the rules."""
    evidence = {name: float(value) for name, value in evidence.items()}
    return Finding(
        kind, kind, 0, seconds, seconds, 1, f"It was {kind}.", advice, [], unless, evidence=evidence
    )


def crowded(kind="spinning", seconds=WALL, **evidence):
    """Two workers with two threads each, on two cores."""
    usual = {"workers": 2, "team": 2, "asked": 4, "room": 1, "reach": 2, "cores": 2}
    return held(kind, seconds, **usual | evidence)


def tried(actuator, low, high, finding="spinning", at=1.0, **fields):
    gain = (low * high) ** 0.5
    return Action(
        actuator,
        actuator,
        at,
        "Did it",
        "rules",
        [],
        gain=gain,
        gain_low=low,
        gain_high=high,
        finding=finding,
        **fields,
    )


class MadeUp:
    def __init__(self, *records, env=None, loaded=(), name="app", status=0, ticks=100, seconds=WALL, **job):
        self.job = new_job("a1", **{"probe": "on"} | job)
        self.records = [
            Task("p1", 1, None, name, environment=env or {}),
            Totals("p1:processes", "p1", {"process_user": WALL}),
            Libraries(name, list(loaded)),
            Volume("v", 1000, 100, WALL, ticks),
            Ending(
                wall_seconds=seconds, cpu_seconds=WALL, exit_code=status, signal=9 if status == 137 else None
            ),
            *records,
        ]
        self.run = RunTotals.of_records(self.job, self.records)
        self.diagnosis = diagnose(self.run)
        self.next = next_time(self.run, self.diagnosis)
        self.kinds = [finding.kind for finding in self.diagnosis.findings]
        self.text = "\n".join(summarise(self.job, self.records))

    @property
    def advised(self):
        return self.next.lines(self.run)
