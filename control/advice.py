"""How to start the job next time, as data and as a line to paste."""

import shlex

import msgspec

from .detectors.base import RunTotals
from .findings import Diagnosis


class Next(msgspec.Struct):
    """How to start the job next time."""

    set: dict[str, str] = {}
    unset: list[str] = []
    argv: list[str] = []
    by_hand: list[str] = []
    """What only a person can do."""

    def line(self) -> str:
        """For a shell."""
        words = ["env", *(word for name in self.unset for word in ("-u", name))] if self.unset else []
        words += [f"{name}={shlex.quote(value)}" for name, value in self.set.items()]
        return " ".join([*words, shlex.join(self.argv)])


def next_time(run: RunTotals, diagnosis: Diagnosis) -> Next:
    settings = {name: value for cause in diagnosis.causes[::-1] for name, value in cause.settings.items()}
    steps = dict.fromkeys(cause.advice for cause in diagnosis.causes if cause.advice)
    return Next(settings, [], list(run.job.argv), list(steps))
