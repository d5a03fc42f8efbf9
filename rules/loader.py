"""Reads a rule file. Every error names its line."""

import re
from collections.abc import Collection, Iterator, Mapping
from itertools import product
from pathlib import Path
from string import Template
from typing import Any, cast

from ..actuators.catalogue import FILE_ACTUATORS, JOB_ACTUATORS
from ..actuators.catalogue import SIGNALS as ACTUATOR_SIGNALS
from ..actuators.start import PINNINGS
from ..core.errors import UserError, suggest
from ..core.phases import PHASE_SIGNALS, PHASES
from ..core.yamlfile import Entry, read_yaml
from ..sensors.catalogue import RULE_INPUTS
from ..sensors.derived import FILE_INPUTS, FILE_SIGNALS, PROGRAM_SENSOR, RANK_SIGNALS
from .grammar import KEYWORDS, NAME_PATTERN, parse_rule
from .model import (
    FILE_TEXT_FIELDS,
    RANK_TEXT_FIELDS,
    START_PREFIXES,
    TEXT_FIELDS,
    Clause,
    Input,
    Join,
    Output,
    Rule,
    RuleBase,
    Shape,
    StartSettings,
    Term,
    clauses,
    negated,
)

MAX_VARIABLES = 200
MAX_TERMS = 50
MAX_RULES = 5000
MAX_RULE_CHARACTERS = 4000

_POINTS = {"triangle": 3, "trapezoid": 4, "gaussian": 2}
_OPERATORS = {
    "and": ("min", "product"), "or": ("max", "probor"),
    "implication": ("min",), "aggregation": ("max",), "defuzzifier": ("centroid",),
}  # fmt: skip
_OUTPUT_KEYS = (
    "range", "terms", "on", "off", "hold", "rehold", "cooldown", "scope", "finding", "advice", "unless",
    "actuator", "renews", "depth", "when",
)  # fmt: skip
# What an output with 'when' has. With a rule for it and one against, its value follows the evidence.
_WHEN_TERMS = {"absent": Term("triangle", (0.0, 0.0, 1.0)), "present": Term("triangle", (0.0, 1.0, 1.0))}
_WHEN_ON, _WHEN_OFF = 0.55, 0.45


def load_rules(path: Path) -> RuleBase:
    whole = read_yaml(path)
    known = ("name", "operators", "start", "inputs", "outputs", "rules")
    top = whole.mapping("a rule file", known, ("inputs", "outputs"))
    chosen = top["operators"].mapping("operators", _OPERATORS) if "operators" in top else {}
    operators: dict[str, Any] = {
        key: chosen[key].choice(f"'{key}' operator", options) if key in chosen else options[0]
        for key, options in _OPERATORS.items()
    }
    inputs = {name: _input(name, e) for name, e in _named(top["inputs"], "inputs", MAX_VARIABLES).items()}
    entries = _named(top["outputs"], "outputs", MAX_VARIABLES)
    outputs = {name: _output(name, entry, inputs, entries) for name, entry in entries.items()}
    depths = [name for name, output in outputs.items() if output.scope == "file" and not output.actuator]
    for name, output in outputs.items():
        if output.depth and (output.actuator != "prefetch" or output.depth not in depths):
            raise entries[name].error(
                "'depth' goes with 'actuator: prefetch', and names another output of scope 'file'"
            )
    rules = [rule for name, entry in entries.items() for rule in _when(name, entry, inputs, outputs)]
    sentences = top["rules"].sequence("rules") if "rules" in top else []
    if not 0 < len(rules) + len(sentences) <= MAX_RULES:
        raise top.get("rules", whole).error(f"give from 1 to {MAX_RULES} rules, in 'rules' or with 'when'")
    rules += [_rule(entry, entry.text("a rule"), inputs, outputs) for entry in sentences]
    return RuleBase(
        inputs,
        outputs,
        rules,
        operators["and"],
        operators["or"],
        _start(top["start"]) if "start" in top else None,
    )


def _start(entry: Entry) -> StartSettings:
    keys = entry.mapping("start", ("threads", "pinning", "environment"))
    variables = keys["environment"].mapping("environment") if "environment" in keys else {}
    for name, value in variables.items():
        if not (name.startswith(START_PREFIXES) and name.isidentifier()):
            raise value.error(
                f"a rule file cannot set {name}; it may set only names that start with"
                f" {', '.join(START_PREFIXES)}"
            )
    return StartSettings(
        int(keys["threads"].number("threads", 1, 65536)) if "threads" in keys else None,
        keys["pinning"].choice("pinning", PINNINGS) if "pinning" in keys else "none",
        {name: value.text(name) for name, value in variables.items()},
    )


def load_live_rules(path: Path) -> RuleBase:
    """A rule base for an agent, whose inputs must all be metrics."""
    base = load_rules(path)
    if unknown := list(unknown_metrics(base)):
        line, problem = unknown[0]
        raise UserError(f"{path}, line {line}: {problem}")
    return base


def unknown_metrics(base: RuleBase) -> list[tuple[int, str]]:
    return [
        (variable.line, f"'{variable.metric}' is no metric that rules can read; {_remedy(variable.metric)}")
        for variable in base.inputs.values()
        if variable.metric not in RULE_INPUTS
        and variable.metric not in ACTUATOR_SIGNALS
        and not variable.metric.startswith(PROGRAM_SENSOR)
    ] + list(dict.fromkeys(_out_of_scope(base)))


def _out_of_scope(base: RuleBase) -> Iterator[tuple[int, str]]:
    for rule in base.rules:
        for output, clause in product((name for name, _ in rule.conclusions), clauses(rule.condition)):
            metric = RULE_INPUTS.get(base.inputs[clause.input].metric)
            of_ranks = base.outputs[output].scope == "ranks"
            of_files = base.outputs[output].scope == "file"
            if of_files and metric not in FILE_INPUTS.metrics:
                name = base.inputs[clause.input].metric
                yield (
                    rule.line,
                    f"scope 'file' cannot read '{name}'; use a file_ signal, memory_use or memory_stall",
                )
            elif not of_files and metric in FILE_SIGNALS.metrics and metric:
                yield rule.line, f"only scope 'file' can read '{metric.name}'; give '{output}' that scope"
            elif of_ranks and metric and metric.scope != "process":
                yield rule.line, f"scope 'ranks' cannot read '{metric.name}'; use a metric of processes"
            elif not of_ranks and metric and metric.sensor == RANK_SIGNALS.name:
                yield rule.line, f"only scope 'ranks' can read '{metric.name}'; give '{output}' that scope"


def _remedy(metric: str) -> str:
    hint = suggest(metric, RULE_INPUTS)
    return hint if hint.endswith("?") else "set 'metric:' to one from `trimtab metrics`"


def _named(entry: Entry, what: str, most: int) -> dict[str, Entry]:
    entries = entry.mapping(what)
    if not 0 < len(entries) <= most:
        raise entry.error(f"give from 1 to {most} {what}")
    for name, value in entries.items():
        if not re.fullmatch(NAME_PATTERN, name) or name.lower() in KEYWORDS:
            raise value.error(f"'{name}' cannot be a name; use one word that is not a keyword of the rules")
    return entries


def _numbers(entry: Entry, what: str, count: int) -> tuple[float, ...]:
    items = entry.sequence(what)
    if len(items) != count:
        raise entry.error(f"{what} takes {count} numbers, not {len(items)}; write decimals with a point")
    return tuple(item.number(f"each value of {what}") for item in items)


def _range(entry: Entry) -> tuple[float, float]:
    low, high = _numbers(entry, "a range", 2)
    if low >= high:
        raise entry.error("a range must go from a lower to a higher number")
    return low, high


def _term(name: str, entry: Entry) -> Term:
    shapes = entry.mapping(f"term '{name}'", _POINTS)
    if len(shapes) != 1:
        raise entry.error(f"term '{name}' needs one shape: triangle, trapezoid or gaussian")
    ((shape, listed),) = shapes.items()
    points = _numbers(listed, f"a {shape}", _POINTS[shape])
    if shape == "gaussian" and points[1] <= 0:
        raise listed.error("a gaussian is [mean, sd], and its sd must be above 0")
    if shape != "gaussian" and list(points) != sorted(points):
        raise listed.error(f"the points of a {shape} must be in rising order")
    return Term(cast(Shape, shape), points)


def phase_input(metric: str, line: int = 0) -> Input:
    """Its terms are the names of the phases."""
    terms = {name: Term("trapezoid", (i - 0.5, i - 0.5, i + 0.5, i + 0.5)) for i, name in enumerate(PHASES)}
    return Input(range=(0, len(PHASES) - 1), terms=terms, metric=metric, missing=0, line=line)


def _input(name: str, entry: Entry) -> Input:
    known = ("range", "terms", "metric", "missing")
    keys = entry.mapping(f"input '{name}'", known)
    metric = keys["metric"].text("a metric") if "metric" in keys else name
    if metric in PHASE_SIGNALS and not keys.keys() - {"metric"}:
        return phase_input(metric, entry.line)
    entry.mapping(f"input '{name}'", known, ("range", "terms"))
    return Input(
        range=_range(keys["range"]),
        terms={term: _term(term, e) for term, e in _named(keys["terms"], "terms", MAX_TERMS).items()},
        metric=metric,
        missing=keys["missing"].number("missing") if "missing" in keys else None,
        line=keys.get("metric", entry).line,
    )


def _output(name: str, entry: Entry, inputs: Mapping[str, Input], outputs: Collection[str]) -> Output:
    if name in inputs:
        raise entry.error(f"'{name}' is already an input; give the output another name")
    short = "when" in entry.mapping(f"output '{name}'", _OUTPUT_KEYS)
    keys = entry.mapping(f"output '{name}'", _OUTPUT_KEYS, () if short else ("range", "terms"))
    if short and keys.keys() & {"range", "terms"}:
        raise keys["when"].error("'when' brings its own range and terms; remove those, or write rules")
    low, high = (0.0, 1.0) if short else _range(keys["range"])
    terms = dict(_WHEN_TERMS) if short else {}
    for term_name, term_entry in ({} if short else _named(keys["terms"], "terms", MAX_TERMS)).items():
        term = terms[term_name] = _term(term_name, term_entry)
        if term.shape != "gaussian" and min(term.points[-1], high) <= max(term.points[0], low):
            raise term_entry.error(f"term '{term_name}' has no width inside the output's range; widen it")

    def number(key: str, default: float, least: float, most: float) -> float:
        return keys[key].number(key, least, most) if key in keys else float(default)

    def choice(key: str, options: tuple[str, ...]) -> Any:
        return keys[key].choice(f"choice for '{key}'", options) if key in keys else None

    unless = [other.text("an output") for other in keys["unless"].several()] if "unless" in keys else []
    if unknown := set(unless).difference(outputs):
        other = min(unknown)
        raise keys["unless"].error(f"'{other}' is no output; {suggest(other, outputs)}")
    named = keys["actuator"].text("an actuator") if "actuator" in keys else ""
    sets_knob = named.startswith("knob.")
    if short and sets_knob:
        raise keys["when"].error("a knob needs a value, which 'when' cannot give; write terms and rules")
    on = number("on", _WHEN_ON if short else low if sets_knob else low + 0.6 * (high - low), low, high)
    margin = _WHEN_ON - _WHEN_OFF if short else 0.2 * (high - low)
    scope = choice("scope", ("thread", "job", "ranks", "file")) or "thread"
    if scope == "ranks" and (named or "renews" in keys):
        raise keys["scope"].error("an output of scope 'ranks' only reports; remove its actuator")
    if scope == "file" and (sets_knob or "renews" in keys):
        raise keys["scope"].error(
            f"an output of scope 'file' takes only {', '.join(FILE_ACTUATORS)}, and renews none"
        )
    if scope != "file" and named.lower() in FILE_ACTUATORS:
        raise keys["actuator"].error(f"{named} acts on files; give the output 'scope: file'")
    fields = [*{"ranks": RANK_TEXT_FIELDS, "file": FILE_TEXT_FIELDS}.get(scope, TEXT_FIELDS), *inputs]
    return Output(
        range=(low, high),
        terms=terms,
        on=on,
        off=number("off", max(low, round(on - margin, 12) if short else on - margin), low, on),
        hold_seconds=number("hold", 0.15, 0, 86400),
        rehold_seconds=number("rehold", 0, 0, 86400) if "rehold" in keys else None,
        cooldown_seconds=number("cooldown", 2, 0, 86400),
        scope=scope,
        finding=_template(keys["finding"], fields) if "finding" in keys else None,
        advice=_template(keys["advice"], fields) if "advice" in keys else "",
        unless=tuple(unless),
        actuator=named
        if sets_knob
        else choice("actuator", FILE_ACTUATORS if scope == "file" else JOB_ACTUATORS),
        depth=keys["depth"].text("an output") if "depth" in keys else None,
        renews=tuple(e.choice("actuator", JOB_ACTUATORS) for e in keys["renews"].several())
        if "renews" in keys
        else (),
        line=entry.line,
    )


def _template(entry: Entry, fields: Collection[str]) -> str:
    text = entry.text("a finding or its advice").strip()
    for field in Template(text).get_identifiers():
        if field not in fields:
            raise entry.error(f"'${field}' is no field or input; {suggest(field, fields)}")
    return text


def _when(name: str, entry: Entry, inputs: Mapping[str, Input], outputs: Mapping[str, Output]) -> list[Rule]:
    """The rule for an output, and the rule against it."""
    if (when := entry.mapping(f"output '{name}'").get("when")) is None:
        return []
    rule = _rule(when, f"if {when.text('a condition')} then {name} is present", inputs, outputs)
    against = negated(rule.condition)
    return [
        rule,
        Rule(against, [(name, "absent")], text=f"if {against} then {name} is absent", line=when.line),
    ]


def _rule(entry: Entry, sentence: str, inputs: Mapping[str, Input], outputs: Mapping[str, Output]) -> Rule:
    text = " ".join(sentence.split())
    if len(text) > MAX_RULE_CHARACTERS:
        raise entry.error(f"the rule is longer than the limit of {MAX_RULE_CHARACTERS} characters; split it")
    try:
        rule = parse_rule(text)
    except ValueError as error:
        raise entry.error(f"{error}; a rule reads 'if wait is very high then relief is urgent'") from None
    if not 0 <= rule.weight <= 1:
        raise entry.error(f"a weight must be from 0 to 1, not {rule.weight:g}")

    def spelled(word: str, known: Collection[str], what: str) -> str:
        alike = [word] if word in known else [name for name in known if name.lower() == word.lower()]
        if len(alike) != 1:
            raise entry.error(f"'{word}' is no {what}; {suggest(word, known)}")
        return alike[0]

    def pair(name: str, term: str, variables: Mapping[str, Input | Output], kind: str) -> tuple[str, str]:
        name = spelled(name, variables, kind)
        return name, spelled(term, variables[name].terms, f"term of '{name}'")

    def condition(part: Clause | Join) -> Clause | Join:
        if isinstance(part, Join):
            return Join(part.operator, tuple(map(condition, part.parts)))
        return Clause(*pair(part.input, part.term, inputs, "input"), part.hedges)

    rule.condition = condition(rule.condition)
    rule.conclusions = [pair(name, term, outputs, "output") for name, term in rule.conclusions]
    rule.text, rule.line = text, entry.line
    return rule
