"""What `tune` found, as JSON and in words."""

from collections.abc import Iterator
from typing import Any

from ...control.advice import Next
from ...core.text import counted, series
from ...experiments.results import Result
from ...experiments.spec import METHOD
from ...experiments.tuning.study import Findings, label

MAX_LISTED = 8
_ANSWERS = {
    "same": "The output was the same in every run.",
    "rounding": "The output was the same, up to rounding.",
    "unchecked": "The answer is unchecked: no steady result was compared. Name its file with --file.",
}


def _line(findings: Findings) -> str:
    tuned = findings.tuned
    return Next(tuned.set, tuned.unset, tuned.argv).line()


def _dropped(findings: Findings) -> list[Result]:
    """The first such run of each candidate."""
    failed = [result for result in findings.results if result.status != "ok"]
    return list({result.setting[METHOD]: result for result in reversed(failed)}.values())[::-1]


def describe_tuning(findings: Findings) -> dict[str, Any]:
    tuned, conclusion = findings.tuned, findings.conclusion
    return {
        "won": tuned.won,
        "speedup": tuned.speedup,
        "low": tuned.low,
        "high": tuned.high,
        "set": tuned.set,
        "unset": tuned.unset,
        "argv": tuned.argv,
        "line": _line(findings),
        "answer": tuned.answer,
        "runs": len(findings.results),
        "baseline_seconds": tuned.baseline_seconds,
        "seconds": tuned.seconds,
        "goal": tuned.goal,
        "baseline_joules": tuned.baseline_joules,
        "joules": tuned.joules,
        "memory": {
            "baseline_bytes": round(findings.baseline_bytes),
            "peak_bytes": round(findings.peak_bytes),
            "limit_bytes": findings.limit_bytes,
        },
        "changes": [{"name": name, "gain": gain} for name, gain in conclusion.gains.items() if tuned.won],
        "failed": [
            {"name": result.setting[METHOD], "status": result.status, "problem": result.problem}
            for result in _dropped(findings)
        ],
        "untried": conclusion.untried,
        "by_hand": findings.by_hand,
        "experiment": tuned.experiment,
    }


def _winner_lines(findings: Findings) -> Iterator[str]:
    tuned, conclusion = findings.tuned, findings.conclusion
    pairs = conclusion.speedup.pairs if conclusion.speedup else 0
    energy = f"{tuned.joules:,.0f} J in place of {tuned.baseline_joules:,.0f}, and " if tuned.joules else ""
    yield (
        f"It is {tuned.gain_words()}: {energy}{tuned.seconds:.3g} s in place of "
        f"{tuned.baseline_seconds:.3g}, in {pairs} fresh pairs of runs."
    )
    yield from ("", f"    {_line(findings)}", "")
    if len(conclusion.gains) == 1:
        yield f"What mattered: {label(conclusion.winner)}."
    else:
        gains = [f"{name} ({gain:.2f}×)" for name, gain in conclusion.gains.items()]
        yield f"What mattered, going by the search's few runs: {series(gains, MAX_LISTED)}."
    yield _ANSWERS[tuned.answer]
    limit = f", under a limit of {findings.limit_bytes / 2**20:,.0f}" if findings.limit_bytes else ""
    yield (
        f"Peak memory: {findings.peak_bytes / 2**20:,.0f} MiB in place of"
        f" {findings.baseline_bytes / 2**20:,.0f}{limit}."
    )


def _no_winner_lines(findings: Findings) -> Iterator[str]:
    conclusion = findings.conclusion
    yield f"Nothing clearly beats the command as it is, which takes {findings.tuned.baseline_seconds:.3g} s."
    if speedup := conclusion.speedup:
        how = findings.tuned.goal_adjective
        yield (
            f"The best candidate, {label(conclusion.finalist)}, was {speedup.value:.2f}× as {how} in"
            f" {speedup.pairs} fresh pairs of runs (95% interval {speedup.low:.2f} to {speedup.high:.2f})."
        )
    elif conclusion.finalist:
        yield f"The best candidate, {label(conclusion.finalist)}, is unproven: one of the final runs failed."


def tuning_lines(findings: Findings) -> Iterator[str]:
    tuned, dropped = findings.tuned, _dropped(findings)
    yield from _winner_lines(findings) if tuned.won else _no_winner_lines(findings)
    if slow := [result.setting[METHOD] for result in dropped if result.status == "timeout"]:
        yield f"Cut off, as slower or hung: {series(slow, MAX_LISTED)}."
    failed = [result for result in dropped if result.status != "timeout"]
    yield from (f"Ruled out {result.setting[METHOD]}: {result.problem}." for result in failed[:MAX_LISTED])
    if untried := findings.conclusion.untried:
        yield f"Not tried, for lack of --runs or --budget: {series(untried, MAX_LISTED)}."
    if findings.withheld:
        yield f"--allow threads would also try {series(findings.withheld)}, which can move rounding."
    if findings.by_hand and not tuned.won:
        yield f"By hand: {'; '.join(findings.by_hand)}."
    use = "`trimtab run --tuned` applies it. " if tuned.won else ""
    yield f"{use}All {counted(len(findings.results), 'run')}: trimtab experiment report {tuned.experiment}"
