"""The pictures of one run: its timeline, its tasks as heat maps, and its classes in projection."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from ...core.phases import phase_label
from ...core.records import Action, Finding, Grouping, Mark, Phase, Task
from ...core.samples import Floats
from ...core.text import series
from ...sensors.catalogue import METRICS
from .digest import Digest
from .page import COLOURS, WIDTH_INCHES, label

MAX_ROWS = 1024
MAX_NAMED_ROWS = 32
MAX_NUMBERED = 30
# Tasks that did less than this, beside the busiest, are left out.
IDLE_SHARE = 0.01
_PHASES = {
    "compute": "#0072b2",
    "serial": "#56b4e9",
    "contended": "#d55e00",
    "communication": "#cc79a7",
    "io": "#e69f00",
}
_DEVICES = {"gpu_job_busy": "GPUs busy", "gpu_job_energy": "GPUs, W", "energy_job": "CPUs, W"}
_PROGRESS = {"progress": "progress", "omp_regions": "regions", "mpi_calls": "MPI calls"}


def _time_unit(seconds: float) -> tuple[float, str]:
    return (3600, "hours") if seconds > 10800 else (60, "minutes") if seconds > 600 else (1, "seconds")


def timeline(
    digest: Digest,
    cpus: int,
    phases: Sequence[Phase],
    findings: Sequence[Finding],
    events: Sequence[Action | Mark],
) -> Figure:
    """`events` are numbered in order, as in the table beside it."""
    unit, unit_name = _time_unit(digest.seconds)
    signal = next((metric for metric in _PROGRESS if metric in digest.series), None)
    # A run has panels only for what it has samples of.
    others = {signal: f"{_PROGRESS[signal]}/s"} if signal else {}
    others |= {metric: label for metric, label in _DEVICES.items() if metric in digest.series}
    heights = [0.25 * (2 + min(len(findings), 8)), 1.6, *[0.9] * len(others), 0.9]
    # The margins are fixed, in inches: a constrained layout gives up the panels to fit any stray artist.
    gap, top, bottom = 0.35, 0.35, 0.5
    height = sum(heights) + gap * (len(heights) - 1) + top + bottom
    figure = Figure((WIDTH_INCHES, height))
    figure.set_layout_engine("none")
    margins = {"left": 0.15, "right": 0.98, "top": 1 - top / height, "bottom": bottom / height}
    grid = margins | {"hspace": gap * len(heights) / sum(heights)}
    strip, *panels = figure.subplots(len(heights), sharex=True, height_ratios=heights, gridspec_kw=grid)
    edges = np.linspace(0, digest.seconds / unit, digest.steps + 1)

    def plot(axes: Axes, metric: str, scale: float = 1, **style: object) -> None:
        if (values := digest.total(metric)) is not None:
            axes.stairs(values / scale, edges, baseline=None, linewidth=1.4, **style)  # pyright: ignore

    plot(panels[0], "job_cpu", label="running")
    plot(panels[0], "job_wait", label="waiting for a CPU", color=COLOURS[1])
    panels[0].axhline(cpus, color="grey", linestyle=":", label="CPUs given")
    panels[0].legend(ncols=3, loc="lower right", bbox_to_anchor=(1, 0.97))
    panels[0].set_ylabel("threads")
    for axes, (metric, title) in zip(panels[1:], others.items(), strict=False):
        plot(axes, metric, color=COLOURS[2])
        axes.set_ylabel(title)
    plot(panels[-1], "job_resident", 2**20, color=COLOURS[6])
    panels[-1].set(ylabel="memory, MiB", xlabel=unit_name, xlim=(0, edges[-1]))
    for axes in panels:
        axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
        axes.vlines(
            [e.at / unit for e in events[:MAX_NUMBERED]], *axes.get_ylim(), color="#999999", linewidth=0.7
        )
    _strip(strip, digest, unit, phases, findings[:8], events)
    return figure


def _strip(
    axes: Axes, digest: Digest, unit: float, phases: Sequence[Phase], findings: Sequence[Finding],
    events: Sequence[Action | Mark],
) -> None:  # fmt: skip
    spans: dict[str, list[tuple[float, float]]] = defaultdict(list)
    for phase in phases:
        spans[phase.name].append((phase.start / unit, ((phase.end or digest.seconds) - phase.start) / unit))
    for name, own in spans.items():
        axes.broken_barh(
            own, (0.65, 0.7), color=_PHASES.get(name, "#c5cbd3"), linewidth=0, rasterized=len(phases) > 300
        )
    for row, finding in enumerate(findings, 2):
        width = max(finding.end - finding.at, digest.seconds / 400) / unit
        axes.broken_barh([(finding.at / unit, width)], (row - 0.2, 0.4), color=COLOURS[1])
    for kind, marker, colour in ((Action, "v", COLOURS[2]), (Mark, "D", COLOURS[3])):
        times = [event.at / unit for event in events if isinstance(event, kind)]
        axes.plot(
            times,
            [0] * len(times),
            marker,
            color=colour,
            clip_on=False,
            markersize=5,
            rasterized=len(times) > 300,
        )
    written = -np.inf
    for number, event in enumerate(events[:MAX_NUMBERED], 1):
        if event.at - written > digest.seconds / 40:
            axes.annotate(str(number), (event.at / unit, 0), (5, -3), textcoords="offset points")
            written = event.at
    axes.set_yticks(
        range(2 + len(findings)),
        ["actions, notes", "phase", *(label(f.kind.replace("_", " "), 20) for f in findings)],
    )
    axes.set_ylim(1.6 + len(findings), -0.6)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    if keys := [Patch(color=_PHASES.get(name, "#c5cbd3"), label=label(phase_label(name))) for name in spans]:
        axes.legend(handles=keys, ncols=len(keys), loc="lower right", bbox_to_anchor=(1, 1))


def heat_maps(digest: Digest, tasks: Sequence[Task], names: Mapping[str, str]) -> tuple[Figure, str] | None:
    """With a caption. The rows are threads, or processes if the threads are too many."""
    if "cpu" not in digest.series:
        return None
    by_key, keys = {task.key: task for task in tasks}, list(digest.series["cpu"].places)
    noun = "threads" if len(keys) <= 4 * MAX_NAMED_ROWS else "processes"
    ranks = {(task.key.rpartition("/")[0], task.pid): task.rank for task in tasks if task.tid is None}

    def row_of(key: str) -> tuple[bool, int, str]:
        task, name = by_key.get(key), names.get(key, key)
        rank = task and ranks.get((key.rpartition("/")[0], task.pid))
        return rank is None, rank or 0, name if noun == "threads" or not task else name.rpartition("/")[0]

    rows = {row: i for i, row in enumerate(sorted(set(map(row_of, keys))))}
    maps = np.full((2, len(rows), digest.steps), np.nan, np.float32)
    for own, metric in zip(maps, ("cpu", "wait"), strict=True):
        for key, means in zip(digest.series[metric].places, digest.series[metric].means(), strict=True):
            if (i := rows.get(row_of(key))) is not None:
                own[i] = np.where(np.isnan(means), own[i], np.nan_to_num(own[i]) + means)
    demands = np.nansum(maps, axis=(0, 2))
    busy = max(int((demands > IDLE_SHARE * demands.max()).sum()), 1)
    kept = np.sort(np.argsort(-demands, kind="stable")[: min(busy, MAX_ROWS)])
    unit, unit_name = _time_unit(digest.seconds)
    figure = Figure((WIDTH_INCHES, min(1.3 + 0.2 * len(kept), 8)))
    left, right = figure.subplots(1, 2, sharey=True)
    top = max(float(np.nanmax(maps, initial=0).round()), 1)
    for axes, own, title, colours in zip(
        (left, right), maps, ("Running", "Waiting for a CPU"), ("Blues", "Oranges"), strict=True
    ):
        extent = (0, digest.seconds / unit, len(kept) - 0.5, -0.5)
        image = axes.imshow(
            own[kept], colours, aspect="auto", extent=extent, vmin=0, vmax=top, interpolation="none"
        )
        axes.set(title=title, xlabel=unit_name)
        figure.colorbar(image, label="threads", aspect=min(4 + 2 * len(kept), 40))
    titles, ticks = [name for *_, name in rows], range(0, len(kept), -(-len(kept) // MAX_NAMED_ROWS))
    left.set_yticks(ticks, [label(titles[kept[i]]) for i in ticks], fontsize=8)
    some = f"The busiest {len(kept):,} of {len(rows):,}" if len(kept) < len(rows) else "The"
    return figure, f"{some} {noun}, in order. Each is blank before it began and after it ended."


def projection(digest: Digest, grouping: Grouping, names: Mapping[str, str]) -> Figure | None:
    """The first two principal components of the tasks' means."""
    binned = digest.overall[grouping.key]
    members = {key: group.id for group in grouping.classes for key in (*group.tasks, *group.ended)}
    keys = list(dict.fromkeys([*members, *(outlier.task for outlier in grouping.outliers)]))
    if len(keys) < 2 or len(binned) < 2:
        return None
    points: Floats = np.zeros((len(keys), len(binned)))
    for i, (metric, own) in enumerate(binned.items()):
        means = np.nan_to_num(np.append(0, own.means()))[[own.places.get(key, 0) for key in keys]]
        # The floor keeps a metric that barely differs from being blown up into structure.
        floor = 0.01 * (METRICS[metric].scale if metric in METRICS else 1)
        points[:, i] = (means - means.mean()) / max(means.std(), floor)
    directions = np.linalg.svd(points, full_matrices=False)[2][:2]
    x, y = directions @ points.T
    figure = Figure((7, 3.6))
    axes, groups = figure.subplots(), np.array([members.get(key, -1) for key in keys])
    for group in sorted(grouping.classes, key=lambda group: -len(group.tasks) - len(group.ended))[:16]:
        own = groups == group.id
        axes.scatter(
            x[own],
            y[own],
            28,
            alpha=0.7,
            label=f"class {group.id} ({own.sum():,})",
            rasterized=len(keys) > 2000,
        )
    for outlier in grouping.outliers[:10]:
        at = x[i := keys.index(outlier.task)], y[i]
        axes.plot(*at, "kx")
        axes.annotate(
            label(names.get(outlier.task, outlier.task)), at, (5, 3), textcoords="offset points", fontsize=8
        )
    mostly = [series([list(binned)[i] for i in np.argsort(-abs(d))[:2]]) for d in directions]
    axes.set(
        xlabel=f"mostly {mostly[0]}",
        ylabel=f"mostly {mostly[1]}".replace(" and ", "\nand "),
        xticks=[],
        yticks=[],
    )
    axes.update_datalim([(-1, -1), (1, 1)])
    axes.margins(0.15)
    figure.legend(loc="outside right upper")
    return figure
