"""Keeps one finding for each rule output, over all the episodes in which it held."""

import contextlib
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from math import inf, isfinite, isnan, nan
from string import Template
from typing import Protocol

from msgspec.structs import replace

from ..core.errors import UserError
from ..core.phases import PHASE_SIGNALS, PHASES, phase_label
from ..core.records import AnyRecord, Finding, Job
from ..rules.evaluator import Evaluation, Evaluator, S
from ..sensors.catalogue import RULE_INPUTS
from .cures.catalogue import CURES
from .cures.cure import Cure
from .cures.masks import for_mask
from .detectors.base import RunTotals

MAX_NAMED_TASKS = 64
MAX_EXPLAINED_EPISODES = 100
# While a finding holds, its stored length is brought up to date this often.
REFRESH_SECONDS = 10.0
# A finding's first moments are seldom typical, so its cure is chosen anew at this age, and at each doubling.
REWORD_SECONDS = 0.75
# `$cure`, and what stood for it in copies of the first release's rules.
CURE_TEMPLATES = (
    "$cure",
    "$binding",
    "OMP_NUM_THREADS=$share, or give the job more CPUs of its own",
    "OMP_WAIT_POLICY=passive, or OMP_NUM_THREADS=$share",
    "OPENBLAS_NUM_THREADS=$share",
    "give the job CPUs of its own, or run fewer jobs at once",
    ("keep ranks × threads to $given_count (for one process, OMP_NUM_THREADS=$given_count),"
     " or ask for more CPUs"),
    "ask for fewer CPUs, or run more threads or ranks",
    "raise the CPU quota (docker --cpus, CPUQuota=), or run no more threads than it allows",
)  # fmt: skip

Fields = Callable[[str, int], Mapping[str, str | float]]
"""Given a firing output and the task on which it is strongest: the words that its texts may name besides the
inputs, and the numbers that its cure needs."""


def quantity(value: float, metric: str) -> str:
    if isnan(value):
        return "an unknown amount"
    if metric in PHASE_SIGNALS and 0 <= value < len(PHASES):
        return phase_label(PHASES[int(value)])
    ratio = metric in RULE_INPUTS and RULE_INPUTS[metric].unit == "ratio"
    return f"{value:.0%}" if ratio else f"{round(value, 1):g}"


class RecordSink(Protocol):
    """Where one job's records go."""

    job: Job | None

    def at(self, now: float) -> float: ...
    def new_key(self) -> str: ...
    def write(self, record: AnyRecord) -> None: ...
    def summary(self) -> list[AnyRecord]: ...


class RuleFindings:
    """Turns the evaluations of one set of rules into findings and their decisions."""

    def __init__(
        self, evaluator: Evaluator, outbox: RecordSink, refresh_seconds: float = REFRESH_SECONDS
    ) -> None:
        self._evaluator, self._outbox, self._refresh_seconds = evaluator, outbox, refresh_seconds
        self._findings: dict[str, Finding] = {}
        self._written_at: dict[str, float] = {}
        """For those that hold now."""
        self._on: Collection[str] = ()
        self._episodes: Counter[str] = Counter()
        self._reword_at: dict[str, float] = {}

    @property
    def holding(self) -> list[str]:
        return list(self._written_at)

    def follow(self, evaluator: Evaluator) -> None:
        """For new rules, under which every episode begins anew."""
        self.close()
        self._evaluator, self._written_at, self._on = evaluator, {}, ()

    def update(self, evaluation: Evaluation[S], fields: Fields) -> None:
        now = self._outbox.at(evaluation.signals.end)
        for name in self._written_at.keys() - evaluation.firing.keys():
            del self._written_at[name]
            self._outbox.write(self._findings[name])
        before, self._on = self._on, evaluation.firing.keys()
        for name in evaluation.firing:
            output = self._evaluator.base.outputs[name]
            if name not in before and (output.finding is not None or output.actuator):
                self._note_onset(name, evaluation)
            if output.finding is None:
                continue
            if name not in self._written_at:
                self._begin(name, evaluation, fields)
            aged = self._findings[name].seconds >= self._reword_at.get(name, inf)
            if aged or self._has_grown(name, evaluation):
                self._word(name, evaluation, fields)
            finding = self._findings[name]
            finding.seconds, finding.end = round(finding.seconds + now - finding.end, 3), now
            if now - self._written_at.setdefault(name, float("-inf")) >= self._refresh_seconds:
                self._written_at[name] = now
                self._outbox.write(finding)

    def close(self) -> None:
        for name in self._written_at:
            self._outbox.write(self._findings[name])

    def _begin(self, name: str, evaluation: Evaluation[S], fields: Fields) -> None:
        evaluator, outbox, output = self._evaluator, self._outbox, self._evaluator.base.outputs[name]
        since = max(outbox.at(min(evaluator.triggers[name].since.values())), 0.0)
        if name not in self._findings:
            self._findings[name] = Finding(name, name, since, since, 0.0, 0.0, "", "", [], output.unless)
            self._word(name, evaluation, fields)
        finding = self._findings[name]
        finding.end = max(finding.end, since)
        finding.degree = max(finding.degree, evaluator.degree(evaluation, name))

    def _note_onset(self, name: str, evaluation: Evaluation[S]) -> None:
        evaluator, outbox = self._evaluator, self._outbox
        self._episodes[name] += 1
        if self._episodes[name] <= MAX_EXPLAINED_EPISODES:
            strongest, _ = evaluator.strongest(evaluation, name)
            decision = evaluator.explain(
                evaluation, name, strongest, outbox.new_key(), outbox.at(evaluation.signals.end)
            )
            decision.onset = True
            outbox.write(decision)

    def _has_grown(self, name: str, evaluation: Evaluation[S]) -> bool:
        """Nodes report at different moments, so the first ranks to be found may not be all."""
        named = min(len(evaluation.firing[name]), MAX_NAMED_TASKS)
        return self._evaluator.base.outputs[name].scope == "ranks" and named > len(self._findings[name].tasks)

    def _word(self, name: str, evaluation: Evaluation[S], fields: Fields) -> None:
        evaluator, finding, output = self._evaluator, self._findings[name], self._evaluator.base.outputs[name]
        strongest, _ = evaluator.strongest(evaluation, name)
        values = dict(zip(evaluator.base.inputs, evaluation.inputs[:, strongest].tolist(), strict=True))
        words = {key: quantity(value, evaluator.base.inputs[key].metric) for key, value in values.items()}
        named = Template(output.finding or "").get_identifiers()
        finding.evidence = {key: round(values[key], 4) for key in named if isfinite(values.get(key, nan))}
        finding.tasks = [evaluation.signals.keys[i] for i in evaluation.firing[name][:MAX_NAMED_TASKS]]
        words["cure"] = ""
        given, template = fields(name, strongest), output.advice or ""
        words |= {key: value for key, value in given.items() if isinstance(value, str)}
        numbers = {
            key: float(value)
            for key, value in given.items()
            if not isinstance(value, str) and isfinite(value)
        }
        if template in CURE_TEMPLATES and name in CURES and numbers:
            finding.evidence |= numbers
            self._reword_at[name] = max(2 * finding.seconds, REWORD_SECONDS)
            template, words["cure"] = "$cure", self._cure(CURES[name], finding)
        elif "binding" in Template(template).get_identifiers():
            words["binding"] = self._cure(for_mask, replace(finding, evidence=numbers))
        text = Template(output.finding or "").safe_substitute(words)
        if text.startswith(("rank ", "ranks ", "thread ", "threads ", "workers ")):
            text = text[0].upper() + text[1:]
        finding.text, finding.advice = text, Template(template).safe_substitute(words)

    def _cure(self, choose: Callable[[Finding, RunTotals], Cure], finding: Finding) -> str:
        """From what is known so far, for the terminal view. A report chooses it again."""
        if job := self._outbox.job:
            with contextlib.suppress(UserError):
                run = RunTotals.of_records(job, self._outbox.summary(), running=True)
                return choose(finding, run).words()
        return ""
