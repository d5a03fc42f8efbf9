"""A run in words: what happened, what was done, what it gained, and what to set next time."""

from collections.abc import Sequence

from ...core.records import Action, AnyRecord, Ending, File, Finding, Gap, Job, Mark, Note
from ...core.text import counted
from .files import file_advice

MAX_LISTED_ACTIONS = 8
# Trouble that held for less of the run than this, and needed no repair, is reported without advice.
MIN_ADVISED_SHARE = 0.1


def unexplained(findings: Sequence[Finding]) -> list[Finding]:
    """Without those that merely follow from another."""
    kinds = {finding.kind for finding in findings}
    return [finding for finding in findings if kinds.isdisjoint(finding.unless)]


def advice(findings: Sequence[Finding], actions: Sequence[Action], wall_seconds: float) -> list[str]:
    repaired = {action.finding for action in actions if (action.gain_low or 2) > 1}
    chosen = (
        finding.advice
        for finding in unexplained(findings)
        if finding.seconds >= MIN_ADVISED_SHARE * wall_seconds or finding.kind in repaired
    )
    return list(dict.fromkeys(filter(None, chosen)))


def action_line(action: Action, wall_seconds: float) -> str:
    line = f"{action.text} at {action.at:.1f} s" + (", which had helped before" if action.remembered else "")
    if action.gain is not None:
        digits = 1 if action.gain >= 2 else 2
        interval = f"95% interval {action.gain_low:.{digits}f} to {action.gain_high:.{digits}f}"
        if (action.gain_low or 0) > 1:
            line += f": {action.gain:.{digits}f}× more progress ({interval})"
        else:
            line += f": no clear gain ({interval})"
    elif action.wait_before is not None and action.wait_after is not None:
        line += (
            f": waiting for a CPU went from {action.wait_before:.2f} to {action.wait_after:.2f} s a second"
            " (gain unverified)"
        )
    if action.undone_at is not None and action.undone_at < wall_seconds:
        line += f". Undone at {action.undone_at:.1f} s, because {action.undone_because}"
    return line + "."


def gap_line(gap: Gap) -> str:
    node = f" on {gap.key.rpartition('/')[0]}" if "/" in gap.key else ""
    if not gap.samples:
        return f"No agent was running{node} for some time before {gap.end:.0f} s."
    return (
        f"From {gap.start:.0f} to {gap.end:.0f} s, {gap.samples:,} samples were dropped{node}: the"
        f" spool was full."
    )


def summarise(
    job: Job, records: Sequence[AnyRecord], *, stored: bool | None = None, running: bool = False
) -> list[str]:
    """`stored` is given for the summary at a job's end, and left out for a report."""
    findings = sorted((record for record in records if isinstance(record, Finding)), key=lambda f: f.at)
    actions = [record for record in records if isinstance(record, Action)]
    notes = [record for record in records if isinstance(record, Note)]
    ending = next((record for record in records if isinstance(record, Ending)), None)
    wall_seconds = ending.wall_seconds if ending else max((finding.end for finding in findings), default=0.0)

    head = f"trimtab: run {job.key}"
    if ending:
        busy = ending.cpu_seconds / ending.wall_seconds if ending.wall_seconds else 0.0
        head += (
            f" took {ending.wall_seconds:.1f} s and kept {busy:.1f} of {counted(len(job.cpus), 'CPU')} busy"
        )
        if ending.exit_code:
            head += (
                f"; killed by signal {ending.signal}"
                if ending.signal
                else f"; exit status {ending.exit_code}"
            )
    else:
        head += " is still running" if running else " has no recorded end"
    lines = [head + "."]
    for finding in unexplained(findings) or findings:
        lasted = finding.seconds >= 1
        lines.append(finding.text + (f" (For {finding.seconds:.0f} s in all.)" if lasted else ""))
    lines += [
        action_line(action, wall_seconds if ending else float("inf"))
        for action in actions[:MAX_LISTED_ACTIONS]
    ]
    if len(actions) > MAX_LISTED_ACTIONS:
        lines.append(
            f"And {len(actions) - MAX_LISTED_ACTIONS} more; `trimtab report {job.key} --json` has them all."
        )
    of_files = (
        file_advice((record for record in records if isinstance(record, File)), wall_seconds, costly=True)
        if ending
        else []
    )
    if not findings and not actions and not notes and not of_files:
        lines.append("Found nothing wrong, and changed nothing.")
    elif findings and not actions:
        why = (
            "since the service only advises until it is told to act"
            if job.mode == "batch"
            else "as --observe asks"
        )
        lines.append("Changed nothing" + ("." if job.steer else f", {why}."))
    if any(action.actuator in ("threads", "blas") for action in actions):
        lines.append("A changed thread count can move the rounding of sums; --exact rules that out.")
    lines += [f"Next time: {text}" for text in advice(findings, actions, wall_seconds)]
    lines += [f"{text}." for text in of_files]
    lines += [note.text for note in notes]
    marks = [record for record in records if isinstance(record, Mark)][-MAX_LISTED_ACTIONS:]
    lines += [f"Note at {mark.at:.1f} s, by {mark.who.removeprefix('user ')}: {mark.text}" for mark in marks]
    lines += [gap_line(record) for record in records if isinstance(record, Gap)][:MAX_LISTED_ACTIONS]
    if stored is False:
        lines.append("The run is not stored: the aggregator is down or cannot write.")
    return lines
