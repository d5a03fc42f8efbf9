"""How to start the job next time, as data and as a line to paste.

The costliest cause decides where two cures disagree, and nothing is advised that the job already had.
"""

import re
import shlex

import msgspec

from .cures.command_line import set_in_a_script, without_variables
from .cures.cure import environment_of
from .detectors.base import RunTotals
from .findings import Diagnosis

# A longer command is not repeated just to put variables before it.
MAX_PASTED_CHARACTERS = 200
_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)


class Next(msgspec.Struct):
    """How to start the job next time."""

    set: dict[str, str] = {}
    unset: list[str] = []
    argv: list[str] = []
    by_hand: list[str] = []
    """What only a person can do."""

    def line(self, *, command: bool = True) -> str:
        """For a shell. Without its `command`, it is one to run before that."""
        settings = [f"{name}={shlex.quote(value)}" for name, value in self.set.items()]
        if not command:
            steps = (("unset", self.unset), ("export", settings))
            return "; ".join(" ".join([verb, *words]) for verb, words in steps if words)
        unset = ["env", *(f"-u {name}" for name in self.unset)] if self.unset else []
        return " ".join([*unset, *settings, shlex.join(self.argv)])

    def lines(self, run: RunTotals) -> list[str]:
        """The line to paste, if anything changes, and then the steps."""
        text = shlex.join(self.argv)
        if self.argv != run.job.argv:
            return [self.line(), *self.by_hand]
        # A scheduler's job is known by its program's name, and not by its command.
        whole = run.job.mode != "batch" and text.isprintable() and len(text) <= MAX_PASTED_CHARACTERS
        return [self.line(command=whole), *self.by_hand] if self.set or self.unset else self.by_hand


def next_time(run: RunTotals, diagnosis: Diagnosis) -> Next:
    changes: dict[str, str | None] = {}
    argv, steps = None, []
    for cure in diagnosis.cures:
        changes = changes | dict.fromkeys(cure.unset) | cure.set | changes
        argv = argv or cure.argv
        steps += cure.by_hand
    if changes.get("OMP_NUM_THREADS") == "1":  # one thread waits for no other
        changes.pop("OMP_WAIT_POLICY", None)
    had = environment_of(run.processes)
    # A run may come from anyone, and its names go into a shell's line.
    changes = {
        name: value for name, value in changes.items() if had.get(name) != value and _NAME.fullmatch(name)
    }
    argv = without_variables(argv or run.job.argv, changes)
    outside = run.processes[0].environment if run.processes else {}
    inside = [name for name in changes if name in had and name not in outside and argv == run.job.argv]
    for name in dict.fromkeys([*set_in_a_script(argv, changes), *inside]):
        change = "remove that" if changes[name] is None else f"change that to {changes[name]}"
        steps.insert(0, f"its own script or code sets {name}; {change}")
    return Next(
        {name: value for name, value in changes.items() if value is not None},
        [name for name, value in changes.items() if value is None],
        argv,
        list(dict.fromkeys(steps)),
    )
