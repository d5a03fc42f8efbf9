"""A rule base rebuilt in scikit-fuzzy, as an oracle for the tests and a peer for the benchmarks."""

import operator
from functools import reduce

import numpy as np
import skfuzzy
from skfuzzy import control

from trimtab.rules.model import HEDGE_POWERS, Clause


def _shape(universe, term):
    if term.shape == "gaussian":
        return skfuzzy.gaussmf(universe, *term.points)
    return (skfuzzy.trimf if term.shape == "triangle" else skfuzzy.trapmf)(universe, list(term.points))


def _universe(variable, points):
    """It interpolates between these, so they include the terms' corners."""
    corners = [x for term in variable.terms.values() if term.shape != "gaussian" for x in term.points]
    return np.union1d(np.linspace(*variable.range, points), np.clip(corners, *variable.range))


def simulator(base, points):
    """It has no hedges, so each hedged clause becomes a term of its own."""
    inputs = {name: control.Antecedent(_universe(v, points), name) for name, v in base.inputs.items()}
    outputs = {
        name: control.Consequent(np.linspace(*v.range, points), name) for name, v in base.outputs.items()
    }
    for name, output in outputs.items():
        for term, shape in base.outputs[name].terms.items():
            output[term] = _shape(output.universe, shape)

    def build(condition):
        if not isinstance(condition, Clause):
            join = operator.and_ if condition.operator == "and" else operator.or_
            return reduce(join, map(build, condition.parts))
        variable, label = inputs[condition.input], " ".join([*condition.hedges, condition.term])
        if label not in variable.terms:
            degrees = _shape(variable.universe, base.inputs[condition.input].terms[condition.term])
            for hedge in reversed(condition.hedges):
                degrees = 1 - degrees if hedge == "not" else degrees ** HEDGE_POWERS[hedge]
            variable[label] = degrees
        return variable[label]

    rules = [
        control.Rule(
            build(rule.condition),
            [outputs[name][term] % rule.weight for name, term in rule.conclusions],
            and_func=np.fmin if base.conjunction == "min" else np.multiply,
            or_func=np.fmax if base.disjunction == "max" else lambda a, b: a + b - a * b,
        )
        for rule in base.rules
    ]
    return control.ControlSystemSimulation(control.ControlSystem(rules), cache=False)
