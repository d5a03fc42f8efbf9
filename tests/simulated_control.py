"""A made-up job under the real controller, with no process, clock or file.

Its actuators have the shipped ones' specs, and change a dictionary in place of a job.
"""

import random
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import msgspec
import numpy as np
from simulation import new_job

from trimtab.actuators.base import Actuator, Change, Effect
from trimtab.actuators.catalogue import ACTUATORS
from trimtab.actuators.knob import SetKnob
from trimtab.control import events
from trimtab.core.records import Action, Note
from trimtab.daemon.agent.steering import Steering
from trimtab.daemon.outbox import Outbox
from trimtab.rules.evaluator import Evaluator
from trimtab.rules.loader import load_rules
from trimtab.rules.triggers import Trigger
from trimtab.sensors.probed import DeclaredKnob
from trimtab.sensors.probes import Progress

RANKS = (0, 1, 2)
REGION_ALLOWANCES = (None, "threads", "shrink")
RULED_KNOB, SEARCHED_KNOB = "knob.size", "knob.method"
TROUBLES = (*ACTUATORS, "size")


class Undo(msgspec.Struct):
    target: tuple[int, str | None]


class Process:
    def __init__(self, rank):
        self.rank, self.key, self.knobs = rank, f"p{rank}", {}


class MadeUp(Actuator):
    """Each value says who asked for it."""

    def __init__(self, job, spec):
        self.job, self.spec = job, spec

    def _changes(self, value, ranks):
        allowances = REGION_ALLOWANCES if self.spec.name == "threads" else [None]
        return [
            Change(
                (process.rank, allowance), value(process.rank), process.key, process.rank,
                Undo((process.rank, allowance)) if self.spec.name == "pin" else None,
                None if self.spec.name == "pin" else process, allowance,
            )
            for process in self.job.processes
            if process.rank in ranks and value(process.rank)
            for allowance in allowances
        ]  # fmt: skip

    def plan(self, signals, request):
        if request.held and self.spec.repeats:
            return [change for change in request.held if change.rank in request.rows]
        return self._changes(lambda _: ("rules", 1), request.rows)

    def parse(self, text, ranks):
        return None if text == "auto" else ("user", text)

    def plan_override(self, override, ranks, held):
        if self.spec.per_task:
            return held or self._changes(override.of, ranks or RANKS)
        return self._changes(override.of, RANKS)

    def reflex(self, armed):
        return []

    def apply(self, changes):
        refusals = {}
        for change in changes:
            if change.undo:
                assert (self.spec.name, change.undo) in self.job.journal.entries
            if self.job.chance.random() < self.job.refusing:
                refusals[change.target] = "it was refused"
                self.job.world.pop((self.spec.name, change.target), None)
            else:
                self.job.world[self.spec.name, change.target] = change
        return refusals

    def read_back(self, changes):
        return Effect(self.spec.name, [change.task for change in changes]) if self.job.responsive else None

    def revert(self, changes):
        for change in changes:
            self.job.world.pop((self.spec.name, change.target), None)
        return []

    def restored(self, changes):
        return self.job.responsive


class MadeUpKnob(MadeUp, SetKnob):
    def __init__(self, job, name):
        SetKnob.__init__(self, None, DeclaredKnob(name.removeprefix("knob."), 1, 1, 4, True, True, ()))
        self.job = job

    def everywhere(self, value):
        return self._changes(lambda _: value, RANKS)

    plan, revise = SetKnob.plan, SetKnob.revise

    def describe(self, override, ranks, changes):
        return "Set"


class MemoryJournal:
    def __init__(self):
        self.entries, self.full = [], False

    def write(self, entries):
        if self.full:
            raise OSError(28, "No space left on device")
        self.entries = list(entries)


class Troubles:
    """Signals that say, for each rank, which actuators are wanted."""

    def __init__(self, start, end, wanted):
        self.start, self.end, self.keys, self._wanted = start, end, [f"p{rank}" for rank in RANKS], wanted

    def value(self, name):
        ranks = self._wanted.get(name.removeprefix("wants_"))
        return np.array([rank in ranks for rank in RANKS], float) if ranks else 0.0


@cache
def _rules():
    flag = "{range: [0, 1], terms: {yes: {triangle: [0, 1, 1]}}}"
    lines = ["inputs:", *(f"  wants_{name}: {flag}" for name in TROUBLES), "outputs:"]
    for name, kind in ACTUATORS.items():
        scope = "file" if kind.spec.scope == "file" else "thread" if kind.spec.per_task else "job"
        lines.append(
            f"  use_{name}: {{when: wants_{name} is yes, actuator: {name}, scope: {scope}, hold: 0}}"
        )
    lines.append(
        "  size: {range: [0, 4], terms: {large: {triangle: [2, 3, 4]}}, actuator: knob.size, hold: 0}"
    )
    lines.append("rules: [if wants_size is yes then size is large]")
    with TemporaryDirectory() as folder:
        (path := Path(folder, "rules.yaml")).write_text("\n".join(lines))
        base = load_rules(path)
    return base, {"job": Evaluator(base, ["thread", "job"]), "file": Evaluator(base, ["file"])}


class SimulatedJob:
    def __init__(self, seed=0, **options):
        self.job = new_job(f"job{seed}", probe="on", **options)
        self.chance = random.Random(seed)
        self.processes = [Process(rank) for rank in RANKS]
        self.world, self.journal, self.outbox = {}, MemoryJournal(), Outbox(0.0)
        self.now, self.steps, self.refusing, self.responsive = 0.0, 0, 0.0, True
        self.answers = []
        probes = SimpleNamespace(live={}, attached=0)
        self.steering = Steering(SimpleNamespace(job=self.job, probes=probes), self.outbox, self.journal)
        self.control = self.steering.controller.state
        self.control.actuators = {name: MadeUp(self, kind.spec) for name, kind in ACTUATORS.items()}
        self.control.actuators |= {name: MadeUpKnob(self, name) for name in (RULED_KNOB, SEARCHED_KNOB)}
        base, self._evaluators = _rules()
        self.control.outputs = base.outputs
        for evaluator in self._evaluators.values():
            evaluator.triggers = {name: Trigger(base.outputs[name]) for name in evaluator.triggers}
        self._evaluated_at = 0.0

    def send(self, event):
        self.steering.send(self.now, event)

    def tick(self, seconds=0.1, rate=1000, phase="compute", reported=False):
        self.send(events.InPhase(phase, self.now))
        self.now = round(self.now + seconds, 3)
        self.steps += round(rate * seconds)
        progress = Progress(0, self.steps, self.steps) if reported else Progress(self.steps)
        self.send(events.Progressed(progress._replace(file_calls=self.steps, file_bytes=self.steps)))

    def evaluate(self, scope="job", since=None, **wanted):
        """Each keyword gives the ranks for which that actuator is wanted."""
        start = self._evaluated_at if since is None else since
        evaluator, signals = self._evaluators[scope], Troubles(start, self.now, wanted)
        self._evaluated_at = self.now
        self.send(events.Evaluated(evaluator, evaluator.evaluate(signals), scope, signals))

    def set(self, ranks=(), **settings):
        self.steering.ask(
            self.now, lambda ticket: events.Set(ticket, "ann", settings, ranks), self.answers.append
        )

    def undo(self, ranks=()):
        self.steering.ask(self.now, lambda ticket: events.Undo(ticket, ranks), self.answers.append)

    def holds(self, name):
        return any(actuator == name for actuator, _ in self.world)

    @property
    def actions(self):
        return [record for record in self.outbox.summary() if isinstance(record, Action)]

    @property
    def notes(self):
        return {record.key: record.text for record in self.outbox.summary() if isinstance(record, Note)}
