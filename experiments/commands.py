"""What one setting comes to: its commands, its environment and its modules."""

import os
import zlib
from pathlib import Path
from typing import NamedTuple

import msgspec

from ..actuators.start import start_with
from .designs import PlannedRun
from .spec import STEERING, Spec, arguments, filled


class Commands(NamedTuple):
    """All that one trial runs."""

    folder: Path
    """Of its build, which trials of one block share if they would build alike."""
    build: list[list[str]]
    run: list[str]
    check: list[str]
    variables: dict[str, str]
    modules: list[str]
    options: list[str]
    """For `trimtab run`."""


def commands_of(spec: Spec, trial: PlannedRun, builds: Path) -> Commands:
    setting, method = trial.setting, spec.method(trial.setting)
    threads, ranks = int(setting["threads"]) if "threads" in setting else None, int(setting.get("ranks", 1))
    start = start_with(threads, setting.get("pinning", "none"), os.sched_getaffinity(0), ranks)
    values = {name: spec.factors[name].levels[level] for name, level in setting.items()}
    values |= {"cpus": [",".join(map(str, start.cpus))], "build": [""]}
    own = {name: filled(text, values) for name, text in method.environment.items()}
    modules = arguments(method.modules, values)
    # A costly setting is built anew for each plot, so that its replicates are true ones.
    plot = [level for name, level in setting.items() if spec.factors[name].plot == "whole"]
    recipe = (
        [[arguments(command, values) for command in method.build], own, modules, plot] if method.build else []
    )
    folder = builds / f"{trial.block}-{zlib.crc32(msgspec.json.encode([setting.get('method'), recipe])):08x}"
    values["build"] = [str(folder)]
    return Commands(
        folder,
        [arguments(command, values) for command in method.build],
        [*start.prefix, *arguments(method.run, values)],
        arguments(spec.check.command, values) if spec.check else [],
        start.variables | {name: filled(text, values) for name, text in method.environment.items()},
        modules,
        STEERING[setting.get("steering", "off")],
    )
