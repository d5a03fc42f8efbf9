"""An experiment as files for other tools: every run as CSV, and the winner as a rule file."""

import csv
import io
import shlex
from collections.abc import Sequence
from pathlib import Path

import yaml

from ..analysis.conclusions import Conclusions
from ..core.errors import UserError
from ..core.text import printable, spreadsheet_cell
from ..rules.model import START_PREFIXES
from ..rules.shipped import SHIPPED
from .commands import commands_of
from .designs import Trial
from .results import Experiment, Result
from .spec import setting_words


def results_csv(results: Sequence[Result]) -> str:
    records = [
        {
            "trial": r.trial,
            "block": r.block,
            "status": r.status,
            **r.setting,
            **r.values,
            "run": r.run or "",
            "problem": r.problem,
        }
        for r in results
    ]
    header = list(dict.fromkeys(name for record in records for name in record))
    rows = [header, *([record.get(name, "") for name in header] for record in records)]
    csv.writer(text := io.StringIO()).writerows(
        [spreadsheet_cell(c) if isinstance(c, str) else c for c in row] for row in rows
    )
    return text.getvalue()


def winner_rules(experiment: Experiment, conclusions: Conclusions) -> str:
    """The shipped rules, behind the start of the best setting for the last problem, which is often the
    largest."""
    if not conclusions.rankings:
        raise UserError("every setting has failed at least once, so there is no winner; mend them first")
    spec, ranking = experiment.spec, conclusions.rankings[-1]
    chosen = ranking.given | ranking.settings[0].levels
    setting = {name: chosen.get(name, next(iter(factor.levels))) for name, factor in spec.factors.items()}
    commands = commands_of(spec, Trial(0, 0, setting), Path())
    start: dict[str, object] = {
        name: int(level) if level.isdecimal() else level
        for name, level in setting.items()
        if name in ("threads", "pinning")
    }
    if "ranks" in setting:  # their placement is the launcher's
        start.pop("pinning", None)
    if own := {
        name: commands.variables[name]
        for name in spec.method(setting).environment
        if name.startswith(START_PREFIXES)
    }:
        start["environment"] = own
    run = (
        commands.run[3:]
        if commands.run[0] == "taskset" and setting.get("pinning", "none") != "none"
        else commands.run
    )
    steps = [shlex.join(command).replace(str(commands.folder), ".") for command in (*commands.build, run)]
    notes = [
        f"The winner of experiment {spec.name}: {setting_words(setting)}.",
        "It was built and run so:",
        *(f"    {step}" for step in steps),
    ]
    comments = "".join(f"# {printable(note)}\n" for note in notes)
    return f"{comments}{yaml.safe_dump({'start': start}, sort_keys=False)}\n{SHIPPED.read_text()}"
