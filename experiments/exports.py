"""An experiment as files for other tools: every run as CSV, and the winner as a rule file."""

import csv
import io
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

import yaml

from ..analysis.conclusions import Conclusions
from ..analysis.rankings import RankedSetting, Ranking
from ..core.errors import UserError
from ..core.text import printable, spreadsheet_cell
from ..rules.model import START_PREFIXES
from ..rules.shipped import SHIPPED
from .commands import commands_of
from .designs import PlannedRun
from .results import Experiment, Result
from .spec import Setting, setting_words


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


def rule_files(experiment: Experiment, conclusions: Conclusions, path: Path) -> dict[Path, str]:
    """Each has the shipped rules, behind the start of a setting. `path` gets the one that does best over all
    the given problems. If that is not as good as the best for each, every problem also gets its own file."""
    if not (rankings := conclusions.rankings):
        raise UserError("every setting has failed at least once, so there is no winner; mend them first")
    name = experiment.spec.name
    overall = _best_overall(rankings)
    chosen = rankings[-1].given | overall
    if len(rankings) == 1:
        return {
            path: _rules(experiment, chosen, [f"The winner of experiment {name}: {setting_words(chosen)}."])
        }
    entries = [_entry(ranking, overall) for ranking in rankings]
    serves_all = all(entry and entry.equivalent and not entry.more_blocks for entry in entries)
    files = {}
    notes = [f"The best of experiment {name} over all its problems: {setting_words(overall)}."]
    for ranking, entry in zip(rankings, entries, strict=True):
        best = ranking.settings[0]
        note = (
            f"For {setting_words(ranking.given)}, the best is {setting_words(best.levels)}: {best.mean:.4g}"
        )
        if entry is not best:
            note += f", and this gives {entry.mean:.4g}" if entry else ", and this failed or was not run"
        if not serves_all:
            words = re.sub(r"[^\w=.+-]+", "_", setting_words(ranking.given))[:100]
            own = path.with_name(f"{path.stem}.{words}{path.suffix}")
            if own in files:
                own = own.with_stem(f"{own.stem}.{len(files)}")
            winner = ranking.given | best.levels
            files[own] = _rules(
                experiment, winner, [f"The winner of experiment {name}: {setting_words(winner)}."]
            )
            note += f"; use {own.name}"
        notes.append(f"{note}.")
    return {path: _rules(experiment, chosen, notes)} | files


def _entry(ranking: Ranking, levels: Setting) -> RankedSetting | None:
    return next((setting for setting in ranking.settings if setting.levels == levels), None)


def _best_overall(rankings: Sequence[Ranking]) -> Setting:
    """Of the settings that ran on the most problems, the one whose worst loss to a best is least."""
    losses: dict[tuple[tuple[str, str], ...], list[float]] = {}
    for ranking in rankings:
        best = ranking.settings[0].mean
        for setting in ranking.settings:
            loss = abs(setting.mean - best) / (min(abs(best), abs(setting.mean)) or 1)
            losses.setdefault(tuple(setting.levels.items()), []).append(loss)
    return dict(min(losses, key=lambda levels: (-len(losses[levels]), max(losses[levels]))))


def _rules(experiment: Experiment, chosen: Setting, heading: Sequence[str]) -> str:
    spec = experiment.spec
    setting = {name: chosen.get(name, next(iter(factor.levels))) for name, factor in spec.factors.items()}
    commands = commands_of(spec, PlannedRun(0, 0, setting), Path())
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
    notes = [*heading, "It was built and run so:", *(f"    {step}" for step in steps)]
    comments = "".join(f"# {printable(note)}\n" for note in notes)
    return f"{comments}{yaml.safe_dump({'start': start}, sort_keys=False)}\n{SHIPPED.read_text()}"


def winner_rules(experiment: Experiment, conclusions: Conclusions) -> str:
    return rule_files(experiment, conclusions, path := Path("best.yaml"))[path]
