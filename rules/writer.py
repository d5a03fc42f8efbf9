"""A rule base as the text of a rule file."""

from typing import Any

import msgspec
import yaml

from ..core.phases import PHASE_SIGNALS, PHASES
from .model import Input, Output, RuleBase


def _variable(variable: Input | Output) -> dict[str, Any]:
    terms = {name: {term.shape: list(term.points)} for name, term in variable.terms.items()}
    return {"range": list(variable.range), "terms": terms}


def _input(name: str, variable: Input) -> dict[str, Any]:
    keys = {"metric": variable.metric} if variable.metric != name else {}
    if variable.metric in PHASE_SIGNALS and tuple(variable.terms) == PHASES:
        return keys
    return keys | ({} if variable.missing is None else {"missing": variable.missing}) | _variable(variable)


def _output(output: Output) -> dict[str, Any]:
    keys = {
        "actuator": output.actuator, "renews": list(output.renews), "scope": output.scope, "on": output.on,
        "off": output.off, "hold": output.hold_seconds, "rehold": output.rehold_seconds,
        "cooldown": output.cooldown_seconds, "finding": output.finding, "advice": output.advice,
        "unless": list(output.unless), "depth": output.depth,
    }  # fmt: skip
    return {key: value for key, value in keys.items() if value not in (None, "", [])} | _variable(output)


def write_rules(base: RuleBase) -> str:
    """The rules come first, since they are what a reader wants."""
    operators = {"and": base.conjunction, "or": base.disjunction}
    start = (
        {key: value for key, value in msgspec.structs.asdict(base.start).items() if value}
        if base.start
        else {}
    )
    sections = [
        *([{"start": start}] if start else []),
        {"inputs": {name: _input(name, variable) for name, variable in base.inputs.items()}},
        {"outputs": {name: _output(output) for name, output in base.outputs.items()}},
        *([{"operators": operators}] if operators != {"and": "min", "or": "max"} else []),
    ]
    style = {"sort_keys": False, "width": 110, "allow_unicode": True}
    rules = yaml.safe_dump({"rules": [rule.text for rule in base.rules]}, **style)
    return "\n".join([rules, *(yaml.safe_dump(part, default_flow_style=None, **style) for part in sections)])
