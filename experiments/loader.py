"""Reads an experiment's file. Every error names its line."""

import re
import shlex
from collections.abc import Collection
from itertools import pairwise
from pathlib import Path
from typing import Any, cast, get_args

from ..core.errors import suggest
from ..core.yamlfile import Entry, read_yaml
from ..sensors.catalogue import METRICS
from .measures import TOTALS
from .spec import (
    BUILT_IN,
    ENERGY,
    MAX_BLOCKS,
    MAX_FACTORS,
    MAX_LEVELS,
    METHOD,
    PLOTS,
    TIME,
    AnswerCheck,
    Design,
    Factor,
    Method,
    Response,
    Spec,
    Watch,
    level_problem,
    placeholders,
)

NAME_PATTERN = r"\w[\w.+-]{0,79}"
MAX_TEXT_CHARACTERS = 2**15
_KEYS = (
    "name", "problem", "methods", "factors", "given", "design", "fraction", "blocks", "seed", "warmups",
    "timeout", "responses", "check", "files", "slurm", "watch",
)  # fmt: skip
_RESERVED = (*BUILT_IN, "block", "trial", "status", "run", "problem", TIME)
_SHELL = ("&&", "||", "|", ";", ">", ">>", "<", "2>&1", "&")


def _text(entry: Entry, what: str) -> str:
    if "\0" in (text := entry.text(what)):
        raise entry.error(f"{what} holds a NUL character; remove it")
    if len(text) > MAX_TEXT_CHARACTERS:
        raise entry.error(
            f"{what} is longer than the limit of {MAX_TEXT_CHARACTERS:,} characters; use a script"
        )
    return text


def _texts(entry: Entry | None, what: str) -> list[str]:
    return [_text(item, what) for item in entry.several()] if entry else []


def _whole(entry: Entry | None, what: str, default: int, low: int, high: int) -> int:
    if entry and (value := entry.number(what, low, high)) != int(value):
        raise entry.error(f"{what} must be a whole number, not {value:g}")
    return int(entry.number(what)) if entry else default


def _template(entry: Entry, text: str, known: Collection[str]) -> str:
    if unknown := set(placeholders(text)).difference(known):
        name = min(unknown)
        raise entry.error(
            f"{{{name}}} is no factor, and plain braces are written {{{{{name}}}}}; {suggest(name, known)}"
        )
    return text


def _command(entry: Entry, known: Collection[str]) -> list[str]:
    try:
        words = _texts(entry, "an argument") if entry.is_list else shlex.split(_text(entry, "a command"))
    except ValueError as error:
        raise entry.error(f"the command cannot be split into arguments ({error}); check its quotes") from None
    if not entry.is_list and "\xa0" in entry.text("a command"):
        raise entry.error("the command has a no-break space; use a plain one, or list its arguments")
    if not words:
        raise entry.error("the command is empty; write it out")
    if not entry.is_list and (shell_words := set(words).intersection(_SHELL)):
        word = min(shell_words)
        raise entry.error(
            f"no shell runs a command, so '{word}' means nothing; use a script, or a list of build commands"
        )
    for before, word in pairwise(words):
        if before == "-c" and Path(words[0]).name in ("sh", "bash", "dash", "zsh") and placeholders(word):
            raise entry.error(
                "a shell would split a level that is inside its script; pass it after: sh -c 'app"
                ' "$1"\' sh {size}'
            )
    return [_template(entry, word, known) for word in words]


def _method(entry: Entry, known: Collection[str]) -> Method:
    keys = entry.mapping("a method", ("build", "run", "environment", "modules"), ["run"])
    variables = keys["environment"].mapping("environment") if "environment" in keys else {}
    for name, value in variables.items():
        if not re.fullmatch(r"[A-Za-z_]\w*", name):
            raise value.error(f"'{name}' cannot name a variable; use letters, digits and _")
    return Method(
        _command(keys["run"], known),
        [_command(command, known) for command in keys["build"].several()] if "build" in keys else [],
        {name: _template(value, _text(value, name), known) for name, value in variables.items()},
        [_template(keys["modules"], module, known) for module in _texts(keys.get("modules"), "a module")],
    )


def _factor(name: str, entry: Entry, methods: Collection[str]) -> Factor:
    if not re.fullmatch(r"[^\W\d]\w*", name) or name.lower() in _RESERVED:
        raise entry.error(f"'{name}' cannot name a factor; use one word, other than {', '.join(_RESERVED)}")
    keys = (
        {"levels": entry}
        if not entry.is_mapping
        else entry.mapping(f"factor {name}", ("levels", "plot"), [] if name == METHOD else ["levels"])
    )
    listed = (
        [_texts(level, "a level") for level in keys["levels"].several()]
        if "levels" in keys
        else [[m] for m in methods]
    )
    levels = {" ".join(words) or "(none)": words for words in listed}
    if len(levels) < len(listed) or not 0 < len(levels) <= MAX_LEVELS:
        raise entry.error(f"{name} needs from 1 to {MAX_LEVELS} levels, each given once")
    if problem := level_problem(name, levels, methods):
        raise entry.error(problem)
    return Factor(levels, cast(Any, keys["plot"].choice("plot", PLOTS)) if "plot" in keys else "run")


def _pattern(entry: Entry, groups: Collection[int]) -> str:
    try:
        if re.compile(text := _text(entry, "output")).groups in groups:
            return text
    except (re.error, RecursionError, OverflowError) as error:
        raise entry.error(f"'output' is no regular expression ({error}); put it in single quotes") from None
    raise entry.error("'output' needs one pair of brackets around the figure, like 'GFLOP/s: (\\S+)'")


def _responses(entry: Entry | None, factors: Collection[str]) -> dict[str, Response]:
    listed: dict[str, Entry] = {}
    for item in entry.several() if entry else ():
        listed |= item.mapping("responses") if item.is_mapping else {item.text("a response"): item}
    responses = {}
    for name, item in listed.items():
        keys = item.mapping(f"response {name}", ("output", "goal")) if item.is_mapping else {}
        if name in factors or (name.lower() in _RESERVED and (name != TIME or "output" in keys)):
            raise item.error(f"'{name}' already names a factor or a column; call the response something else")
        if "output" not in keys and name not in (known := [TIME, ENERGY, *TOTALS, *METRICS]):
            raise item.error(
                f"'{name}' is no metric, and has no 'output' to be read from; {suggest(name, known)}"
            )
        maximised = "goal" in keys and keys["goal"].choice("goal", ("min", "max")) == "max"
        responses[name] = Response(_pattern(keys["output"], [1]) if "output" in keys else None, maximised)
    return responses or {TIME: Response()}


def _check(entry: Entry, known: Collection[str]) -> AnswerCheck:
    keys = entry.mapping("check", ("command", "output", "equals", "tolerance"))
    if not keys.keys() & {"command", "output"}:
        raise entry.error("check needs an 'output' to look for, or a 'command' that reads the output")
    return AnswerCheck(
        _command(keys["command"], known) if "command" in keys else [],
        _pattern(keys["output"], [1] if "equals" in keys else [0, 1]) if "output" in keys else None,
        keys["equals"].text("equals") if "equals" in keys else None,
        keys["tolerance"].number("tolerance", 0, 1) if "tolerance" in keys else 0.0,
    )


def load_spec(path: Path) -> Spec:
    top = (root := read_yaml(path)).mapping("an experiment", _KEYS, ["methods"])
    names = top["methods"].mapping("methods")
    listed = top["factors"].mapping("factors") if "factors" in top else {}
    if not 0 < len(names) <= MAX_LEVELS or len(listed) > MAX_FACTORS:
        raise top["methods"].error(f"give from 1 to {MAX_LEVELS} methods, and at most {MAX_FACTORS} factors")
    factors = {METHOD: Factor({name: [name] for name in names})} if len(names) > 1 else {}
    factors |= {name: _factor(name, entry, names) for name, entry in listed.items()}
    known = [*factors, *BUILT_IN]
    methods = {name: _method(entry, known) for name, entry in names.items()}
    used = {name for method in methods.values() for name in method.placeholders()}
    if unused := listed.keys() - used - {METHOD, "threads", "pinning", "steering"}:
        name = min(unused)
        raise listed[name].error(
            f"no method uses the factor {name}; write {{{name}}} in a command or a variable"
        )
    given = _texts(top.get("given"), "a factor")
    if unknown := set(given) - factors.keys():
        name = min(unknown)
        raise top["given"].error(f"'{name}' is no factor; {suggest(name, factors)}")
    if not re.fullmatch(
        NAME_PATTERN,
        name := top["name"].text("name") if "name" in top else re.sub(r"[^\w.+-]+", "-", path.stem),
    ):
        raise top.get("name", root).error(
            f"'{name}' cannot name an experiment; give a 'name' of letters, digits and dashes"
        )
    design = (
        cast(Design, top["design"].choice("design", get_args(Design))) if "design" in top else "factorial"
    )
    fraction = top["fraction"].text("fraction").removeprefix("1/") if "fraction" in top else "2"
    spec = Spec(
        name=name,
        problem=top["problem"].text("problem") if "problem" in top else name,
        methods=methods,
        factors=dict(sorted(factors.items(), key=lambda pair: PLOTS.index(pair[1].plot))),
        given=given if "given" in top else [name for name in factors if name == "size"],
        design=design,
        fraction=(int(fraction) if re.fullmatch("[0-9]{1,5}", fraction) else 0)
        if design == "fractional"
        else 1,
        blocks=_whole(top.get("blocks"), "blocks", 3, 1, MAX_BLOCKS),
        seed=_whole(top.get("seed"), "seed", 1, 0, 2**32),
        warmups=_whole(top.get("warmups"), "warmups", 1, 0, 100),
        timeout_seconds=top["timeout"].number("timeout, in seconds,", 0.1, 1e7) if "timeout" in top else None,
        responses=_responses(top.get("responses"), factors),
        check=_check(top["check"], known) if "check" in top else None,
        files=_texts(top.get("files"), "a file"),
        slurm=_texts(top.get("slurm"), "an option of sbatch"),
        watch=cast(Watch, top["watch"].choice("watch", get_args(Watch))) if "watch" in top else None,
    )
    if problem := spec.design_problem():
        raise top.get("design", root).error(problem)
    return spec
