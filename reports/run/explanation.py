"""Why the rules acted on a job, or why not: as JSON, and from that in words."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import msgspec

from ...actuators.catalogue import ACTUATORS
from ...control.detectors.base import RunTotals
from ...control.findings import Diagnosis, diagnose
from ...control.rule_findings import quantity
from ...core.errors import UserError, suggest
from ...core.phases import phase_label
from ...core.records import Action, Decision, Task
from ...core.text import series
from ...daemon.replay.playing import own_rules, replay
from ...rules.evaluator import Evaluation, Evaluator
from ...rules.model import Output, RuleBase, clauses
from ...rules.near_misses import Closest, NearMisses
from ...store.reader import Run
from .names import task_names
from .summary import action_line

MAX_TOLD_ACTIONS = 20


class Explanation(msgspec.Struct, kw_only=True):
    """All that `explain --json` gives."""

    id: str
    state: str
    answer: str
    """In a sentence or two."""
    actions: list[dict[str, Any]]
    findings: list[dict[str, Any]]
    not_fired: list[dict[str, Any]]


def _reason(decision: Decision, base: RuleBase, names: Mapping[str, str]) -> dict[str, Any]:
    rules = [rule for rule in base.rules if rule.text in decision.strengths]
    read = dict.fromkeys(clause.input for rule in rules for clause in clauses(rule.condition))
    output = base.outputs.get(decision.output)
    return {
        "at": decision.at,
        "output": decision.output,
        "task": names.get(decision.task, decision.task),
        "value": decision.value,
        "on": output and output.on,
        "phase": decision.phase and phase_label(decision.phase),
        "phase_probability": decision.phase_probability,
        "inputs": {name: decision.inputs.get(name) for name in read},
        "amounts": {name: _amount(decision.inputs.get(name), base, name) for name in read},
        "memberships": {name: decision.memberships.get(name, {}) for name in read},
        "strengths": decision.strengths,
    }


def _amount(value: float | None, base: RuleBase, name: str) -> str:
    return "unknown" if value is None else quantity(value, base.inputs[name].metric)


def _held_back(closest: Closest, output: Output, base: RuleBase) -> str:
    if closest.rule is None:
        return "no rule calls for it"
    if closest.on_seconds:
        return f"it was on for {closest.on_seconds:.2f} s, and must hold for {closest.hold_seconds:g} s"
    if closest.blockers:
        amounts = [_amount(blocker.value, base, blocker.clause.input) for blocker in closest.blockers]
        pairs = zip(closest.blockers, amounts, strict=True)
        return series([f"'{b.clause}' held at {b.degree:.2f} (it was {x})" for b, x in pairs], 8)
    weaker = f"it reached {closest.value or 0:.2f} of the {output.on:g} that turns it on"
    return weaker + (f", pulled down by '{closest.against.text}'" if closest.against else "")


def _why_no_action(run: Run, output: Output) -> str:
    if not run.job.steer:
        return "--observe rules out any action"
    spec = ACTUATORS[output.actuator].spec if output.actuator in ACTUATORS else None
    if run.job.exact and (spec is None or spec.exact_bars != "nobody"):
        return "--exact rules that out"
    allowed = {*run.job.allow, *(["threads"] if "shrink" in run.job.allow else [])}
    if spec and spec.allowance and spec.allowance not in allowed:
        return f"that needs --allow {spec.allowance}"
    return f"`{output.actuator}` had nothing safe to change, was resting, or had been set by a person"


def _answer(run: RunTotals, diagnosis: Diagnosis, no_action: Mapping[str, str | None]) -> str:
    """`no_action` says, for each kind of finding that has an actuator, why that did not act."""
    verb, shown = "has changed" if run.running else "changed", diagnosis.shown
    if acted := [action for action in run.actions if action.by == "rules"]:
        why = next((f.text for f in diagnosis.findings if f.kind == acted[0].finding), "")
        times = "once" if len(acted) == 1 else f"{len(acted)} times"
        return f"Trimtab acted {times}, {'first ' if len(acted) > 1 else ''}at {acted[0].at:.1f} s" + (
            f", because of this: {why}" if why else "."
        )
    nothing = "The rules changed nothing" if run.actions else f"Trimtab {verb} nothing"
    if not shown:
        return f"{nothing}, because no rule found trouble that lasted."
    because = next(filter(None, (no_action.get(f.kind) for f in shown)), "it has no repair for what it found")
    return f"{nothing}, because {because}. It found this: {shown[0].text}"


def explain(run: Run, only: str | None, at: float | None, advance: Callable[[float], None]) -> Explanation:
    """With `only`, for one output. With `at`, what did not fire is told as of that time."""
    bases, names = own_rules(run), task_names(run.records(Task))
    outputs = {name: output for _, base in bases for name, output in base.outputs.items()}
    if only is not None and only not in outputs:
        raise UserError(f"'{only}' is no output of the run's rules; {suggest(only, outputs)}")
    if at is not None and not 0 <= at <= run.recorded_seconds():
        raise UserError(f"--at {at:g} is outside the run; give from 0 to {run.recorded_seconds():g} seconds")
    decisions = {decision.key: decision for decision in run.records(Decision)}

    def reason(decision: Decision | None) -> dict[str, Any] | None:
        return decision and _reason(decision, [b for then, b in bases if then < decision.at][-1], names)

    totals = RunTotals.of_run(run)
    wall_seconds = run.ending.wall_seconds if run.ending else float("inf")
    actions = [
        {"actuator": action.actuator, "at": action.at, "by": action.by, "remembered": action.remembered,
         "text": action_line(action, wall_seconds, totals),
         "decision": reason(decisions.get(action.decision or ""))}
        for action in run.records(Action)
    ]  # fmt: skip
    acted = {action["decision"]["output"] for action in actions if action["decision"]}
    diagnosis = diagnose(totals)
    texts = {finding.kind: finding.text for finding in diagnosis.findings}
    onsets = {d.output: d for d in reversed(decisions.values()) if d.onset and d.output not in acted}
    findings = [
        {"kind": name, "text": texts.get(name, f"'{name}' came on."), "decision": reason(decision),
         "no_action": outputs[name].actuator and _why_no_action(run, outputs[name])}
        for name, decision in reversed(onsets.items()) if name in outputs
    ]  # fmt: skip
    findings += [
        {"kind": finding.kind, "text": finding.text, "decision": None, "no_action": None}
        for finding in diagnosis.findings if finding.kind not in outputs
    ]  # fmt: skip

    silent = []
    for evaluator, name, closest in _closest(run, bases, at, advance):
        output = evaluator.base.outputs[name]
        fired = closest.fired or (at is None and (name in acted or name in onsets))
        if not fired and (name == only or (only is None and (output.finding or output.actuator))):
            silent.append({
                "output": name, "at": closest.at, "task": names.get(closest.task, closest.task),
                "value": closest.value, "rule": closest.rule and closest.rule.text,
                "strength": round(closest.strength, 4),
                "held_back": _held_back(closest, output, evaluator.base),
                "blockers": [b._asdict() | {"clause": str(b.clause)} for b in closest.blockers],
            })  # fmt: skip
    actions = [a for a in actions if only is None or (a["decision"] or {}).get("output") == only]
    findings = [finding for finding in findings if only in (None, finding["kind"])]
    if only is None:
        answer = _answer(totals, diagnosis, {finding["kind"]: finding["no_action"] for finding in findings})
    elif silent:
        answer = f"'{only}' did not fire, because {silent[0]['held_back']}."
    elif fired := [entry["decision"] for entry in (*actions, *findings) if entry["decision"]]:
        answer = f"'{only}' fired at {fired[0]['at']:.1f} s. {texts.get(only, '')}".strip()
    else:
        answer = "There is nothing to explain: it fired with no finding or action, or was never evaluated."
    return Explanation(
        id=run.job.key, state=run.state, answer=answer, actions=actions, findings=findings, not_fired=silent
    )


def _closest(
    run: Run, bases: list[tuple[float, RuleBase]], at: float | None, advance: Callable[[float], None]
) -> Iterator[tuple[Evaluator, str, Closest]]:
    """Under the last rules that evaluated each output."""
    misses: dict[Evaluator, NearMisses] = {}

    def watch(now: float, evaluator: Evaluator, evaluation: Evaluation[Any]) -> None:
        advance(now)
        if at is None or now - (evaluation.signals.end - evaluation.signals.start) - 0.001 <= at <= now:
            (misses.get(evaluator) or misses.setdefault(evaluator, NearMisses(evaluator))).note(
                now, evaluation
            )

    replay(run, bases, watch)
    found = {name: (evaluator, name, c) for evaluator, h in misses.items() for name, c in h.closest().items()}
    return iter(found.values())


def _reason_lines(reason: Mapping[str, Any]) -> list[str]:
    lines = [f"At {reason['at']:.1f} s, '{reason['output']}' was {reason['value']:.2f} for {reason['task']}"]
    lines[0] += "." if reason["on"] is None else f"; it turns on at {reason['on']:g}."
    if reason["phase"]:
        lines.append(
            f"The phase was {reason['phase']}, with a probability of {reason['phase_probability']:.0%}."
        )
    for name, amount in reason["amounts"].items():
        degrees = reason["memberships"][name]
        shown = {term: degree for term, degree in degrees.items() if degree or len(degrees) == 1}
        terms = series([f"{term} to a degree of {degree:.2f}" for term, degree in shown.items()])
        lines.append(f"{name} was {amount}" + (f": {terms}." if terms else "."))
    ranked = sorted(reason["strengths"].items(), key=lambda pair: -pair[1])
    return [
        "  " + line for line in (*lines, *(f"Strength {strength:.2f}: {text}" for text, strength in ranked))
    ]


def explanation_lines(found: Explanation, *, detailed: bool) -> list[str]:
    lines = [found.answer, ""]
    for action in found.actions[:MAX_TOLD_ACTIONS]:
        because = "A person set it." if action["by"] == "user" else "A search found it the fastest."
        if action["remembered"]:
            because = "It was remembered from the last time in this phase."
        lines += [
            action["text"],
            *(_reason_lines(action["decision"]) if action["decision"] else [f"  {because}"]),
            "",
        ]
    if (more := len(found.actions) - MAX_TOLD_ACTIONS) > 0:
        lines += [f"And {more} more; --json has them all.", ""]
    for finding in found.findings:
        lines += [finding["text"], *(_reason_lines(finding["decision"]) if finding["decision"] else [])]
        if finding["no_action"]:
            lines.append(f"  No action followed: {finding['no_action']}.")
        lines.append("")
    if found.not_fired:
        lines.append("What held back the rules that did not fire, when each came closest:")
    for entry in found.not_fired:
        lines.append(f"  {entry['output']}, at {entry['at']:.1f} s: {entry['held_back']}.")
        if detailed and entry["rule"]:
            lines.append(f"  Strength {entry['strength']:.2f}, for {entry['task']}: {entry['rule']}")
    return lines[:-1] if lines and not lines[-1] else lines
