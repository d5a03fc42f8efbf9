"""The lines above and below the table: how the job is going, and what has happened to it."""

from collections.abc import Sequence
from itertools import pairwise
from math import inf, isfinite, nan

import numpy as np

from ...control.findings import unexplained
from ...core.time_uses import USES
from ...reports.run.diagnosis import shares_of
from ...reports.run.summary import action_line
from ..feed import Moment, NodeFeed, column
from .picture import StyledLine, figure, sparkline

SPARK_SNAPSHOTS = 12
BEFORE_SECONDS = 3.0
AFTER_SECONDS = 5.0


def _rates(first: Moment, last: Moment) -> list[float]:
    """Of progress, CPU time and waiting."""
    return [(b - a) / (last.at - first.at) for a, b in zip(first[1:], last[1:], strict=True)]


def recent(nodes: Sequence[NodeFeed]) -> list[list[float]]:
    """The last few rates of progress, of CPU time and of waiting, summed over the nodes. NaN pads them."""
    own = [[_rates(*pair) for pair in pairwise(list(node.trend)[-SPARK_SNAPSHOTS - 1 :])] for node in nodes]
    padded = [[[nan] * 3] * (SPARK_SNAPSHOTS - len(rates)) + rates for rates in own]
    return [
        [sum(rates[t][i] for rates in padded) if padded else nan for t in range(SPARK_SNAPSHOTS)]
        for i in range(3)
    ]


def trend_lines(nodes: Sequence[NodeFeed]) -> list[StyledLine]:
    progress, cpu, wait = recent(nodes)
    cpus, unit = sum(len(node.snapshot.cpus) for node in nodes), nodes[0].snapshot.progress_unit
    parts = [f"CPUs {sparkline(cpu, cpus)} {cpu[-1]:.1f}/{cpus}", f"wait {sparkline(wait, 1)} {wait[-1]:.1f}"]
    parts += _device_parts(nodes)
    parts.append(
        f"{unit}/s {sparkline(progress)} {figure(progress[-1])}"
        if isfinite(progress[-1])
        else "no progress signal"
    )
    return [StyledLine("  ".join(parts).replace("nan", "-")), _time_split(nodes), _effect(nodes)]


def _device_parts(nodes: Sequence[NodeFeed]) -> list[str]:
    """None for a job with no GPU and no measured energy."""

    def total(sensor: str, metric: str) -> float:
        values = [column(node.samples[sensor], metric)[0] for node in nodes if sensor in node.samples]
        return sum(values) if values else nan

    parts = []
    if isfinite(count := total("job_gpus", "gpu_job_devices")):
        parts.append(f"GPUs {total('job_gpus', 'gpu_job_busy'):.1f}/{count:.0f}")
    if watts := [*filter(isfinite, (total("job_gpus", "gpu_job_energy"), total("job_energy", "energy_job")))]:
        parts.append(f"{sum(watts):.0f} W")
    return parts


def _time_split(nodes: Sequence[NodeFeed]) -> StyledLine:
    """Over the last few snapshots."""
    seconds = sum((node.times[-1] - node.times[0] for node in nodes if node.times), np.zeros(len(USES)))
    shares = shares_of(dict(zip(USES, seconds.tolist(), strict=True)))
    return StyledLine("  ".join(f"{share:.0%} {name.replace('_', ' ')}" for name, share in shares), "dim")


def _effect(nodes: Sequence[NodeFeed]) -> StyledLine:
    """Of the latest change, if that came while the view was attached."""
    changes = [
        (at, node)
        for node in nodes
        for a in node.snapshot.actions
        for at in (a.at, a.undone_at)
        if at is not None
    ]
    at, node = max(changes, key=lambda change: change[0], default=(0.0, nodes[0]))
    before = [moment for moment in node.trend if at - BEFORE_SECONDS <= moment.at <= at]
    after = [moment for moment in node.trend if at < moment.at <= at + AFTER_SECONDS]
    if len(before) < 2 or len(after) < 2:
        return StyledLine("")
    (old, _, waited), (new, _, waits) = _rates(before[0], before[-1]), _rates(after[0], after[-1])
    said = f"Change at {at:.1f} s: wait {waited:.2f} → {waits:.2f}"
    if not old > 0:
        return StyledLine(said, "bold")
    said += f", progress {figure(old)} → {figure(new)} {node.snapshot.progress_unit}/s ({new / old:.2f}×)"
    return StyledLine(said, "bold green" if new > 1.1 * old else "bold red" if new < 0.9 * old else "bold")


def story_lines(nodes: Sequence[NodeFeed], *, named: bool) -> list[StyledLine]:
    """Oldest first, but with what holds now at the end, where it stays in sight."""
    entries: dict[str, tuple[float, StyledLine]] = {}
    for snapshot in (node.snapshot for node in nodes):
        where = f"{snapshot.node}: " if named else ""
        lost = {action.finding for action in snapshot.actions if action.is_loss}
        for finding in unexplained(snapshot.findings):
            holds = finding.key in snapshot.active
            line = StyledLine(
                f"{'! now' if holds else '  was'} {where}{finding.text}", "yellow" if holds else "dim"
            )
            entries[line.text] = inf if holds else finding.at, line
            offer = "Press a to repair it now. " if finding.key in snapshot.acceptable else ""
            advice = f"Next time: {finding.advice}" if finding.advice and finding.kind not in lost else ""
            if holds and (offer or advice):
                line = StyledLine(f"      {offer}{advice}")
                entries[line.text] = inf, line
        for action in snapshot.actions:
            by, stands = (action.who or "").removeprefix("user ") or "rules", action.undone_at is None
            line = StyledLine(
                f"{'+ act' if stands else 'undid'} {where}{by}: {action_line(action, inf)}",
                "red" if action.is_loss else "green" if stands else "dim",
            )
            entries[where + action.key] = action.at, line
        for mark in snapshot.marks:
            line = StyledLine(
                f" note {mark.who.removeprefix('user ')} at {mark.at:.1f} s: {mark.text}", "cyan"
            )
            entries[where + mark.key] = mark.at, line
    return [line for _, line in sorted(entries.values(), key=lambda entry: entry[0])]
