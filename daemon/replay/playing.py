"""Plays a stored run through rules: its own, or others. The same judges decide as when it was live."""

from collections.abc import Iterator

import msgspec

from ...control.rule_findings import RuleFindings
from ...core.errors import UserError
from ...core.messages import STREAMS_PER_JOB
from ...core.records import AnyRecord, Decision, Rules, Task
from ...rules.evaluator import Evaluator, OnEvaluation
from ...rules.model import RuleBase
from ...store.reader import Run
from ..aggregator.rank_rules import RankRules
from ..outbox import Outbox
from ..reduction.planner import Planner
from .rule_inputs import file_inputs, rule_inputs


def own_rules(run: Run) -> list[tuple[float, RuleBase]]:
    """Each with the time after which it was in force."""
    stored = [(-1.0, run.job.rules), *((r.at, r.rules) for r in run.records(Rules) if "/" not in r.key)]
    try:
        return [(at, msgspec.convert(rules, RuleBase)) for at, rules in stored]
    except msgspec.ValidationError:
        raise UserError(f"run {run.job.key} holds no rules: it ended before its agent took it") from None


def replay(run: Run, bases: list[tuple[float, RuleBase]], on_evaluation: OnEvaluation) -> list[Decision]:
    """Each time that an output with a finding or an actuator came on, in order."""
    records = [
        *_on_the_node(run, bases, on_evaluation, ["thread", "job"]),
        *_on_the_node(run, bases, on_evaluation, ["file"]),
        *_on_the_ranks(run, bases, on_evaluation),
    ]
    return sorted((r for r in records if isinstance(r, Decision)), key=lambda decision: decision.at)


def _on_the_node(
    run: Run, bases: list[tuple[float, RuleBase]], on_evaluation: OnEvaluation, scopes: list[str]
) -> list[AnyRecord]:
    outbox, evaluators = Outbox(run.job.started_clock), [(at, Evaluator(b, scopes)) for at, b in bases]
    metrics = {variable.metric for _, evaluator in evaluators for variable in evaluator.base.inputs.values()}
    findings = RuleFindings(evaluator := evaluators.pop(0)[1], outbox)
    seen = (
        file_inputs(run)
        if "file" in scopes
        else ((inputs.at, inputs) for inputs in rule_inputs(run, metrics))
    )
    for at, inputs in seen:
        while evaluators and evaluators[0][0] < at:
            findings.follow(evaluator := evaluators.pop(0)[1])
        findings.update(evaluation := evaluator.evaluate(inputs), lambda *_: {})
        if inputs.keys:
            on_evaluation(at, evaluator, evaluation)
    return outbox.take_unsent()


def _on_the_ranks(
    run: Run, bases: list[tuple[float, RuleBase]], on_evaluation: OnEvaluation
) -> Iterator[AnyRecord]:
    ranks = [task for task in run.records(Task) if task.rank is not None]
    if len({task.rank for task in ranks}) < 2:
        return
    planner, rank_rules, waiting = Planner(run.job.key), RankRules(run.job, on_evaluation), list(bases)
    for task in ranks:
        rank_rules.note(task)
    present: set[str] = set()
    for source, frames, last in run.arrivals():
        present.add(source.prefix)
        try:
            for stream, frame in frames:
                if stream >= STREAMS_PER_JOB:
                    planner.add(source.prefix, source.zero, stream, frame)
        except ValueError as error:
            raise UserError(f"{run.path} cannot be read as a run ({error}); copy it again") from None
        # As when it was live: a node's last batch brings a review only if no other node is left.
        if final := last and run.ending is not None:
            present.remove(source.prefix)
        if not (final and present) and (due := planner.take(final=final)):
            now = max(float(times[-1]) for _, times in due.values())
            while waiting and waiting[0][0] < now:
                rank_rules.note(Rules("", now, msgspec.to_builtins(waiting.pop(0)[1])))
            thorough = now >= run.job.thorough_after
            yield from rank_rules.review(
                planner.review_ending(due) if final else planner.review(due, thorough=thorough)
            )
        if final:
            planner.remove(source.prefix)
