"""A run's phases, and the model that told them apart, as JSON and in words."""

from collections import defaultdict
from typing import Any

from ...core.phases import phase_label
from ...core.records import Phase, PhaseModel
from ...core.text import counted, series
from ...store.reader import Run

MAX_LISTED_PHASES = 12


def _phases(run: Run) -> list[Phase]:
    """On the job's first node."""
    return [phase for phase in run.records(Phase) if "/" not in phase.key]


def describe_phases(run: Run, wall_seconds: float) -> list[dict[str, Any]]:
    return [
        {
            "name": phase_label(p.name),
            "start": p.start,
            "end": max(wall_seconds, p.start) if p.end is None else p.end,
        }
        for p in _phases(run)
    ]


def describe_model(run: Run) -> dict[str, Any]:
    learned, phases = next(iter(run.records(PhaseModel)), PhaseModel("")), _phases(run)
    problem = learned.problem or ("" if learned.model else "there is too little data so far")
    return {
        "used": ("own" if phases[-1].own_model else "general") if phases else None,
        "states": learned.states,
        "runs": learned.runs,
        "problem": problem or None,
    }


def phase_lines(run: Run, wall_seconds: float) -> list[str]:
    if not (phases := describe_phases(run, wall_seconds)):
        return ["No phases: the run gave too little data."]
    seconds: dict[str, float] = defaultdict(float)
    for phase in phases:
        seconds[phase["name"]] += phase["end"] - phase["start"]
    totals = [f"{name} {seconds[name]:.1f} s" for name in sorted(seconds, key=lambda name: -seconds[name])]
    lines = [f"Phases: {series(totals, len(totals))}."]
    if len(phases) > 1:
        lines += [f"{p['start']:8.1f} to {p['end']:6.1f} s  {p['name']}" for p in phases[:MAX_LISTED_PHASES]]
    if len(phases) > MAX_LISTED_PHASES:
        lines.append(f"  And {len(phases) - MAX_LISTED_PHASES} more; --json has them all.")
    model, program = describe_model(run), run.job.program or "the program"
    own = f"{counted(model['states'], 'state')} from {counted(model['runs'], 'run')}"
    if model["used"] == "own":
        since = f" It was not renewed, since {model['problem']}." if model["problem"] else ""
        return [*lines, f"They come from the model of {program} ({own}).{since}"]
    if model["states"]:
        return [*lines, f"They come from the general model. Later runs use that of {program} ({own})."]
    return [*lines, f"They come from the general model: {program} has none yet, since {model['problem']}."]
