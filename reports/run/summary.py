"""A run in words: the cause of any trouble, what it cost, what was done, and the cure."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from ...control.advice import next_time
from ...control.detectors.base import RunTotals
from ...control.findings import CROWDING, Diagnosis, diagnose, saved_seconds
from ...core.records import REFLEX_NOTE, Action, AnyRecord, Finding, Gap, Job, Mark, Note
from ...core.text import counted
from .devices import device_lines
from .diagnosis import hottest_line, memory_line

MAX_LISTED = 8
# The rules need about this long to see most trouble.
MIN_WATCHED_SECONDS = 1.0
# And this long to see the rest.
WELL_WATCHED_SECONDS = 3.0


class Sentence(NamedTuple):
    """One sentence of a summary. A page styles it by its role."""

    role: Literal["head", "trouble", "good", "advice", "command", "plain"]
    text: str


def _seconds(seconds: float) -> str:
    return f"{seconds:,.{1 if seconds < 10 else 0}f} s"


def action_line(action: Action, wall_seconds: float, run: RunTotals | None = None) -> str:
    """With its `run`, a gain is given in seconds."""
    line = f"{action.text} at {action.at:.1f} s" + (", which had helped before" if action.remembered else "")
    if action.gain is not None:
        digits = 1 if action.gain >= 2 else 2
        interval = f"95% interval {action.gain_low:.{digits}f} to {action.gain_high:.{digits}f}"
        progress = f"{action.gain:.{digits}f}× more progress ({interval})"
        if action.is_loss:
            line += f": a loss, with {1 - action.gain:.0%} less progress ({interval})"
        elif (action.gain_low or 0) <= 1:
            line += f": no clear gain ({interval})"
        elif run is None:
            line += f": {progress}"
        elif saved := saved_seconds(action, run):
            line += f": {progress}, which saved about {_seconds(saved)}"
        else:
            line += ": it helped in a trial, but the clock may not show it"
    elif action.wait_before is not None and action.wait_after is not None:
        line += (
            f": waiting for a CPU went from {action.wait_before:.2f} to {action.wait_after:.2f} s a second"
            " (gain unverified)"
        )
    if action.undone_at is not None and action.undone_at < wall_seconds:
        line += f". Undone at {action.undone_at:.1f} s, because {action.undone_because}"
    return line + "."


def finding_line(finding: Finding) -> str:
    if (finding.cost_seconds or 0) >= 0.5 and not finding.fatal:
        return f"{finding.text} That cost about {_seconds(finding.cost_seconds or 0)}."
    if finding.seconds >= 1 and finding.cost_seconds is None:
        return f"{finding.text} (For {finding.seconds:.0f} s in all.)"
    return finding.text


def gap_line(gap: Gap) -> str:
    node = f" on {gap.key.rpartition('/')[0]}" if "/" in gap.key else ""
    if not gap.samples:
        return f"No agent was running{node} for some time before {gap.end:.0f} s."
    return (
        f"From {gap.start:.0f} to {gap.end:.0f} s, {gap.samples:,} samples were dropped{node}: the"
        f" spool was full."
    )


def _head(run: RunTotals) -> str:
    if not (ending := run.ending):
        return f"run {run.job.key} {'is still running' if run.running else 'has no recorded end'}."
    busy = ending.cpu_seconds / ending.wall_seconds if ending.wall_seconds else 0.0
    head = f"run {run.job.key} took {ending.wall_seconds:.1f} s and kept {busy:.1f} of"
    head += f" {counted(run.cpus, 'CPU')} busy"
    if ending.signal:
        return f"{head}; killed by signal {ending.signal}."
    return f"{head}; exit status {ending.exit_code}." if ending.exit_code else f"{head}."


def _nothing(run: RunTotals) -> str:
    """What was changed in a run with no actions."""
    paused = any(note.key == REFLEX_NOTE for note in run.records(Note))
    return "nothing but to pause spin-waiting for a moment" if paused else "nothing"


def _nothing_found(run: RunTotals) -> Sentence:
    """Only a run that was watched, and ended well, is said to have had nothing wrong."""
    if run.running:
        return Sentence("plain", "Nothing has been found or changed so far.")
    if not run.ending or run.ending.exit_code:
        return Sentence("plain", f"Trimtab saw no cause for how it ended, and changed {_nothing(run)}.")
    if run.wall_seconds < MIN_WATCHED_SECONDS:
        return Sentence("plain", f"It was too short for trouble to show. Changed {_nothing(run)}.")
    text = f"Found nothing wrong, and changed {_nothing(run)}."
    if run.wall_seconds < WELL_WATCHED_SECONDS:
        return Sentence("plain", f"{text} Some faults show only in a longer run.")
    return Sentence("good", text)


def _action_lines(run: RunTotals, diagnosis: Diagnosis) -> Iterator[Sentence]:
    job, actions = run.job, run.actions
    for action in actions[:MAX_LISTED]:
        text = action_line(action, run.wall_seconds if run.ending else float("inf"), run)
        yield Sentence(
            "trouble" if action.is_loss else "good" if saved_seconds(action, run) else "plain", text
        )
    if (more := len(actions) - MAX_LISTED) > 0:
        yield Sentence("plain", f"And {more} more; `trimtab report {job.key} --json` has them all.")
    if any(action.actuator in ("threads", "blas") for action in actions):
        yield Sentence(
            "plain", "A changed thread count can move the rounding of sums; --exact rules that out."
        )
    if actions or all(finding.kind == "unobserved" for finding in diagnosis.shown):
        return
    if not job.steer:
        why = "since the service only advises until it is told to act"
        yield Sentence("plain", f"Changed nothing, {why if job.mode == 'batch' else 'as --observe asks'}.")
    else:
        yield Sentence("plain", f"Changed {_nothing(run)}.")


def summary_lines(run: RunTotals, diagnosis: Diagnosis) -> list[Sentence]:
    crowding = [finding for finding in diagnosis.shown if finding.kind in CROWDING]
    passed = crowding and not any(finding in diagnosis.causes for finding in crowding)
    # A neighbour that soon passed is no reason to change the arithmetic.
    unsaid = {REFLEX_NOTE, "allow threads"} if passed else {REFLEX_NOTE}
    notes = [note.text for note in run.records(Note) if note.key not in unsaid]
    notes += diagnosis.failures
    lines = [Sentence("head", _head(run))]
    lines += [
        Sentence("trouble" if f in diagnosis.causes else "plain", finding_line(f)) for f in diagnosis.shown
    ]
    lines += _action_lines(run, diagnosis)
    if len(lines) == 1 and not notes and not run.records(Gap):
        lines.append(_nothing_found(run))
    for i, text in enumerate(next_time(run, diagnosis).lines(run)):
        lines.append(Sentence("advice", f"{'Also' if i else 'Next time'}: {text}"))
    lines += [
        Sentence("plain", text) for text in (hottest_line(run), memory_line(run), *device_lines(run)) if text
    ]
    for mark in run.records(Mark)[-MAX_LISTED:]:
        notes.append(f"Note at {mark.at:.1f} s, by {mark.who.removeprefix('user ')}: {mark.text}")
    notes += map(gap_line, run.records(Gap)[:MAX_LISTED])
    return lines + [Sentence("plain", text) for text in notes]


def plain(lines: Sequence[Sentence]) -> list[str]:
    """For a terminal, where the first line follows the job's own output."""
    return [f"trimtab: {text}" if role == "head" else text for role, text in lines]


def summarise(job: Job, records: Sequence[AnyRecord], *, stored: bool | None = None) -> list[str]:
    """At a job's end, from the records that its agent kept."""
    run = RunTotals.of_records(job, records)
    lines = plain(summary_lines(run, diagnose(run)))
    if stored is False:
        lines.append("The run is not stored: the aggregator is down or cannot write.")
    return lines
