"""What is doubtful in a rule base that is valid."""

from collections.abc import Iterator
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from ..core.phases import PHASE_SIGNALS, PHASES
from ..core.text import series
from .engine import MIN_STRENGTH, Memberships
from .loader import unknown_metrics
from .model import Output, Rule, RuleBase, clauses, narrowed
from .near_misses import calls_for
from .solver import Box, Demand, Solver, TooHardError

# Two rules conflict if both can hold this strongly at once, and neither's conclusion is much of the other's.
CONFLICT_LEVEL = 0.9
OVERLAP = 0.1
MAX_CONFLICTS = 10


class RuleWarning(NamedTuple):
    """Something in a rule file that is allowed, but unlikely to be meant."""

    line: int
    kind: str
    text: str


def doubts(base: RuleBase) -> list[RuleWarning]:
    """In the file's order."""
    found = [RuleWarning(line, "unknown_metric", text) for line, text in unknown_metrics(base)]
    read = narrowed(base, base.outputs).inputs
    found += [
        RuleWarning(v.line, "unused", f"nothing reads input '{n}'")
        for n, v in base.inputs.items()
        if n not in read
    ]
    witnesses, dead = Solver(base), set()
    for rule in base.rules:
        try:
            if why := _why_never(rule, witnesses):
                dead.add(id(rule))
                found.append(RuleWarning(rule.line, "never_fires", f"this rule can never fire: {why}"))
        except TooHardError:
            found.append(RuleWarning(rule.line, "unchecked", "this rule is too intricate to check; split it"))
    concluding: dict[str, list[Rule]] = {name: [] for name in base.outputs}
    for rule in base.rules:
        for name in dict(rule.conclusions):
            concluding[name].append(rule)
    for name, output in base.outputs.items():
        rules = [rule for rule in concluding[name] if id(rule) not in dead]
        if not concluding[name]:
            found.append(RuleWarning(output.line, "unused", f"no rule concludes output '{name}'"))
        elif (output.finding or output.actuator) and not any(calls_for(rule, name, output) for rule in rules):
            found.append(
                RuleWarning(
                    output.line,
                    "never_fires",
                    f"no rule can raise '{name}' to {output.on:g}, where it turns on",
                )
            )
        for search, what in ((_gaps, "gaps"), (_conflicts, "conflicts")) if rules else ():
            try:
                for doubt in search(base, name, rules, witnesses):
                    found.append(doubt)
            except TooHardError:
                found.append(
                    RuleWarning(
                        output.line, "unchecked", f"'{name}' has too many rules to check fully for {what}"
                    )
                )
    return sorted(found)


def _why_never(rule: Rule, witnesses: Solver) -> str | None:
    if rule.weight < MIN_STRENGTH:
        return "its weight is 0"
    level = MIN_STRENGTH / rule.weight
    if witnesses.find([Demand(rule.condition, level)]) is not None:
        return None
    asked = list(dict.fromkeys(clauses(rule.condition)))
    for clause in asked:
        if witnesses.degrees(clause).max() < level:
            return f"'{clause}' holds nowhere in the range of {clause.input}"
    for first, second in combinations(asked, 2):
        if first.input == second.input and np.minimum(*map(witnesses.degrees, (first, second))).max() < level:
            return f"'{first}' and '{second}' never hold together"
    return "its clauses contradict each other"


def _where(base: RuleBase, box: Box, witnesses: Solver) -> str:
    parts = []
    for name, fits in ((name, box[name]) for name in base.inputs if name in box and not box[name].all()):
        points, first = witnesses.points[name], int(fits.argmax())
        last = first + int(np.append(fits[first:], False).argmin()) - 1
        if base.inputs[name].metric in PHASE_SIGNALS and 0 <= points[last] < len(PHASES):
            parts.append(f"{name} is {PHASES[int(points[last])]}")
        else:
            span = f"{points[first]:.4g}" + (f" to {points[last]:.4g}" if last > first else "")
            parts.append(f"{name} is {span}")
    return f"where {series(parts, 12)}" if parts else "for any inputs"


def _gaps(base: RuleBase, name: str, rules: list[Rule], witnesses: Solver) -> Iterator[RuleWarning]:
    box = witnesses.find([Demand(rule.condition, MIN_STRENGTH / rule.weight, holds=False) for rule in rules])
    if box is not None:
        text = f"a gap in coverage: no rule gives '{name}' a value {_where(base, box, witnesses)}"
        yield RuleWarning(base.outputs[name].line, "gap", text)


def _opposed(output: Output) -> set[tuple[str, str]]:
    terms, names = list(output.terms.values()), list(output.terms)
    peaks = np.clip([term.peak for term in terms], *output.range)
    shared = Memberships(terms)(np.tile(peaks, (len(terms), 1)))
    return {(names[i], names[j]) for i, j in np.argwhere(np.maximum(shared, shared.T) < OVERLAP) if i < j}


def _conflicts(base: RuleBase, name: str, rules: list[Rule], witnesses: Solver) -> Iterator[RuleWarning]:
    found = 0
    for terms in sorted(_opposed(base.outputs[name])):
        for pair in product(
            *([rule for rule in rules if (name, term) in rule.conclusions] for term in terms)
        ):
            box = witnesses.find([Demand(rule.condition, CONFLICT_LEVEL) for rule in pair])
            # A much lighter rule is a default, which the other is meant to override.
            if box is not None and 2 * min(rule.weight for rule in pair) > max(rule.weight for rule in pair):
                (early, one), (late, other) = sorted(zip((rule.line for rule in pair), terms, strict=True))
                text = f"a conflict with line {early}: both hold {_where(base, box, witnesses)}"
                yield RuleWarning(late, "conflict", f"{text}, but '{name}' is {one} there and {other} here")
                if (found := found + 1) == MAX_CONFLICTS:
                    return
