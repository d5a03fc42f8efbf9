"""Learns rules from examples: a shallow decision tree for each actuator, whose splits become soft edges."""

import re
from collections.abc import Sequence
from math import inf, nan
from typing import Any, NamedTuple

import numpy as np

from ..actuators.catalogue import JOB_ACTUATORS
from ..core.phases import PHASES
from ..core.samples import Floats
from ..sensors.catalogue import RULE_INPUTS
from ..sensors.derived import PROGRAM_SENSOR
from .engine import Engine
from .grammar import KEYWORDS, parse_rule
from .loader import phase_input
from .model import Input, Output, RuleBase, Term, narrowed

UNKNOWN, UNWANTED = nan, -inf
"""An evaluation's label, if it is not the knob's value that was wanted, or 1 for any other actuator."""
MAX_DEPTH = 3
MAX_KNOB_VALUES = 8
HELD_OUT_EVERY = 3
# Each example is shaken by this share of each metric's spread, so that a split with a wide margin wins.
JITTER = 0.05
COPIES = 8
MAX_EXAMPLES_PER_LABEL = 100
FEATURES = (
    "wait", "demand", "own_cpu_busy", "spare_cpu", "remote_spare_cpu", "blocked_share", "runnable_per_cpu",
    "crowding", "foreign_cpus", "idle_share", "quota_use", "throttled_share", "memory_use", "memory_stall",
)  # fmt: skip
"""With the phase and the program's own sensors. Those that tell runs apart, not troubles, are left out."""
_VERDICT = {"absent": Term("triangle", (0, 0, 1)), "present": Term("triangle", (0, 1, 1))}


class Examples(NamedTuple):
    """One run's evaluations."""

    run: str
    values: dict[str, Floats]
    labels: dict[str, Floats]
    """For each actuator that acted."""
    otherwise: Floats
    """The labels for any other."""

    def labels_of(self, actuator: str) -> Floats:
        return self.labels.get(actuator, self.otherwise)

    def column(self, metric: str) -> Floats:
        return self.values.get(metric, np.full(len(self.otherwise), nan))


class Score(NamedTuple):
    """How many of the labelled examples a rule base gets right."""

    wanted: int
    caught: int
    unwanted: int
    false_alarms: int


class LearnedRules(NamedTuple):
    """What was learned for one actuator, scored beside the shipped rules."""

    actuator: str
    trained_on: list[str]
    held_out: list[str]
    problem: str | None = None
    learned: Score | None = None
    shipped: Score | None = None


def learn_rules(runs: Sequence[Examples], shipped: RuleBase) -> tuple[RuleBase, list[LearnedRules]]:
    """`runs` are oldest first. The shipped rules that renew the learned actuators' leases are included."""
    base, lessons = RuleBase({}, {}, []), []
    for actuator in sorted({actuator for run in runs for actuator in run.labels}):
        wanting = [run for run in runs if np.isfinite(run.labels_of(actuator)).any()]
        others = [
            run
            for run in runs
            if np.isneginf(run.labels_of(actuator)).any() and not any(run is w for w in wanting)
        ]
        held = {run.run for kind in (wanting, others) for run in kind[:0:-HELD_OUT_EVERY]}
        training, testing = (
            [r for r in (*wanting, *others) if (r.run in held) == side] for side in (False, True)
        )
        lesson = LearnedRules(actuator, [run.run for run in training], [run.run for run in testing])
        problem = (
            _add_rules(base, actuator, training, shipped) if wanting else "it has never been seen to help"
        )
        if not problem and testing:
            lesson = lesson._replace(
                learned=score(base, actuator, testing), shipped=score(shipped, actuator, testing)
            )
        lessons.append(lesson._replace(problem=problem))
    used = {output.actuator for output in base.outputs.values()}
    renewing = narrowed(
        shipped, [name for name, output in shipped.outputs.items() if used & set(output.renews)]
    )
    for name, variable in renewing.inputs.items():
        learned = base.inputs.get(name)
        base.inputs[name] = variable if learned is None else _merged(learned, variable)
    return RuleBase(base.inputs, base.outputs | renewing.outputs, [*base.rules, *renewing.rules]), lessons


def _merged(learned: Input, shipped: Input) -> Input:
    learned.terms = shipped.terms | learned.terms
    learned.range = max(learned.range[0], shipped.range[0]), min(learned.range[1], shipped.range[1])
    return learned


def score(base: RuleBase, actuator: str, runs: Sequence[Examples]) -> Score:
    """With no holds. A knob counts as right if it is set nearest to the wanted value."""
    base = narrowed(base, [name for name, output in base.outputs.items() if output.actuator == actuator])
    labels = np.concatenate([run.labels_of(actuator) for run in runs])
    inputs = [
        np.concatenate([run.column(variable.metric) for run in runs]) for variable in base.inputs.values()
    ]
    outputs = Engine(base).infer(np.reshape(inputs, (-1, len(labels)))).outputs
    on = outputs >= np.array([output.on for output in base.outputs.values()])[:, None]
    wanted, unwanted, fired = np.isfinite(labels), np.isneginf(labels), on.any(axis=0)
    right = fired
    if actuator not in JOB_ACTUATORS and len(outputs) and wanted.any():
        values = np.unique(labels[wanted])
        right = fired & (values[abs(np.nan_to_num(outputs[0]) - values[:, None]).argmin(axis=0)] == labels)
    return Score(*(int(np.sum(x)) for x in (wanted, right & wanted, unwanted, fired & unwanted)))


def _name(text: str) -> str:
    name = re.sub(r"[^\w]", "_", text)
    return name if name[:1].isalpha() and name.lower() not in KEYWORDS else f"my_{name}"


def _number(value: float) -> str:
    return f"{value:.7g}".replace(".", "_").replace("-", "minus_").replace("+", "")


def _sample(actuator: str, runs: Sequence[Examples], metrics: list[str]) -> tuple[Floats, Floats, Floats]:
    """Looks by metrics, their labels, and weights that count each label alike, and in it each run."""
    parts = []
    for run in runs:
        labels, table = run.labels_of(actuator), np.array([run.column(metric) for metric in metrics]).T
        for label in np.unique(labels[labels == labels]):
            rows = np.flatnonzero(labels == label)
            rows = rows[:: len(rows) // MAX_EXAMPLES_PER_LABEL + 1]
            parts.append((table[rows], labels[rows], np.full(len(rows), 1 / len(rows))))
    values, labels, weights = (np.concatenate(part) for part in zip(*parts, strict=True))
    kinds, kind = np.unique(labels, return_inverse=True)
    totals = np.bincount(kind, weights)
    kept = np.isin(kind, np.argsort(-totals)[: MAX_KNOB_VALUES + 1])
    return (
        np.nan_to_num(values, posinf=0, neginf=0)[kept],
        labels[kept],
        (weights / totals[kind] / len(kinds))[kept],
    )


def _add_rules(base: RuleBase, actuator: str, runs: Sequence[Examples], shipped: RuleBase) -> str | None:
    """Gives why it could not, if so."""
    from sklearn.tree import DecisionTreeClassifier

    metrics = [*FEATURES, *sorted({m for run in runs for m in run.values if m.startswith(PROGRAM_SENSOR)})]
    values, labels, weights = _sample(actuator, runs, [*metrics, "phase"])
    kinds, classes = np.unique(labels, return_inverse=True)
    if len(kinds) < 2:
        return "no run shows when it is not wanted; add some that are healthy"
    values, phases = values[:, :-1].clip(-1e30, 1e30), np.equal.outer(values[:, -1], range(len(PHASES)))
    spreads = np.array(
        [
            1.0 if metric in RULE_INPUTS else np.ptp(column)
            for metric, column in zip(metrics, values.T, strict=True)
        ]
    )
    shaken = np.tile(values, (COPIES, 1))
    shaken += np.random.default_rng(0).normal(0, JITTER, shaken.shape) * spreads
    # A phase is exact, so it would beat any measure by its margin alone. A tenth of them are blanked instead.
    phases = np.tile(phases, (COPIES, 1)) & (np.random.default_rng(1).random((len(shaken), 1)) > 0.1)
    fitted = DecisionTreeClassifier(max_depth=MAX_DEPTH, min_impurity_decrease=0.02, random_state=0)
    tree: Any = fitted.fit(
        np.hstack([shaken, phases]), np.tile(classes, COPIES), np.tile(weights, COPIES)
    ).tree_

    def leaves(node: int) -> list[tuple[list[tuple[int, float, bool]], int]]:
        """Each with the splits that lead to it. Those below a node merge if they all agree."""
        if tree.children_left[node] < 0:
            return [([], int(tree.value[node, 0].argmax()))]
        found = [
            ([(int(tree.feature[node]), float(tree.threshold[node]), above), *path], kind)
            for above, child in ((True, tree.children_right[node]), (False, tree.children_left[node]))
            for path, kind in leaves(child)
        ]
        return found if len({kind for _, kind in found}) > 1 else [([], found[0][1])]

    if len(paths := leaves(0)) < 2:
        return "nothing that trimtab sees tells apart when it is wanted"
    name = _name(
        f"set_{actuator.removeprefix('knob.')}" if actuator not in JOB_ACTUATORS else f"{actuator}_wanted"
    )
    base.outputs[name] = _output(actuator, kinds[np.isfinite(kinds)], shipped)
    for path, kind in sorted(paths, key=lambda leaf: -leaf[1]):
        if actuator in JOB_ACTUATORS or np.isfinite(kinds[kind]):
            term = (
                f"near_{_number(kinds[kind])}"
                if actuator not in JOB_ACTUATORS
                else ("absent", "present")[kind]
            )
            parts = [
                _clause(base, metrics[i], values[:, i], edge, JITTER * spreads[i], above=above)
                if i < len(metrics)
                else _phase_clause(base, PHASES[i - len(metrics)], holds=above)
                for i, edge, above in path
            ]
            base.rules.append(rule := parse_rule(text := f"if {' and '.join(parts)} then {name} is {term}"))
            rule.text = text
    return None


def _phase_clause(base: RuleBase, phase: str, *, holds: bool) -> str:
    base.inputs.setdefault("phase", phase_input("phase"))
    return f"phase is {'' if holds else 'not '}{phase}"


def _clause(base: RuleBase, metric: str, seen: Floats, edge: float, softness: float, *, above: bool) -> str:
    if metric in RULE_INPUTS:
        name, low, high = metric, 0.0, 1.0 if RULE_INPUTS[metric].unit in ("ratio", "seconds") else 16384.0
    else:
        name = _name(metric)
        low, high = (float(f"{x:.4g}") for x in (seen.min() - 2 * softness, seen.max() + 2 * softness))
    variable = base.inputs.setdefault(name, Input(range=(low, high), terms={}, metric=metric, missing=0))
    digits = -int(np.floor(np.log10(softness)))
    edge, (low, high) = round(edge, digits), variable.range
    rise = [min(max(round(edge + side * softness, digits + 1), low), high) for side in (-1, 1)]
    variable.terms[term := f"over_{_number(edge)}"] = Term("trapezoid", (*map(float, rise), high, high))
    return f"{name} is {'' if above else 'not '}{term}"


def _output(actuator: str, values: Floats, shipped: RuleBase) -> Output:
    if actuator in JOB_ACTUATORS:
        like = next(output for output in shipped.outputs.values() if output.actuator == actuator)
        return Output(
            range=(0, 1), terms=_VERDICT, on=0.55, off=0.45, hold_seconds=like.hold_seconds, scope=like.scope,
            rehold_seconds=like.rehold_seconds, cooldown_seconds=like.cooldown_seconds, actuator=actuator,
        )  # fmt: skip
    half = float(np.diff(values).min() if len(values) > 1 else max(abs(values[0]), 1)) / 4
    terms = {f"near_{_number(v)}": Term("triangle", (v - half, v, v + half)) for v in values.tolist()}
    low, high = float(values[0]) - half, float(values[-1]) + half
    return Output(
        range=(low, high), terms=terms, on=low, off=low, hold_seconds=0.15, cooldown_seconds=2, scope="job",
        actuator=actuator,
    )  # fmt: skip
