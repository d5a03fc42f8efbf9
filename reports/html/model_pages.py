"""`roofline --html` and `similar --html`."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from ...analysis.machines import Placed, Profile, Work, at_threads
from ...core.samples import Floats
from .page import WIDTH_INCHES, Part, drawing, label, picture, table, write_page

MAX_NAMED = 40


def _roofline(profile: Profile, points: Sequence[tuple[int, Work, Placed]], threads: int) -> Figure:
    axes, peak = (figure := Figure((WIDTH_INCHES, 4.2))).subplots(), at_threads(profile.flops, threads) / 1e9
    intensities = [placed.intensity for *_, placed in points]
    ridge = 1e9 * peak / profile.traffic(profile.levels[-1], threads)
    x = np.geomspace(min(*intensities, 0.1) / 2, 2 * max(*intensities, ridge), 300)
    for level in profile.levels:
        rate = profile.traffic(level, threads) / 1e9
        (line,) = axes.plot(x, np.minimum(x * rate, peak), label=f"{label(level.name)}, {rate:.3g} GB/s")
        for number, _, placed in (point for point in points if point[2].level == level.name):
            axes.plot(placed.intensity, placed.gflops, "o", color=line.get_color(), markersize=5)
            if len(points) <= MAX_NAMED:
                axes.annotate(
                    str(number),
                    (placed.intensity, placed.gflops),
                    (6 + 13 * (number % 4), -3),
                    textcoords="offset points",
                    fontsize=7,
                )
    axes.axhline(peak, color="black", linewidth=1, label=f"peak, {peak:.3g} GFLOP/s")
    axes.set(
        xscale="log", yscale="log", xlabel="FLOP per byte", ylabel="GFLOP/s", title=f"Threads: {threads}"
    )
    axes.legend(loc="lower right")
    return figure


def write_roofline_page(
    path: Path,
    profile: Profile,
    placed: Sequence[tuple[Work, Placed]],
    headers: Sequence[str],
    rows: Iterable[Sequence[object]],
    lines: Sequence[str],
) -> None:
    points = [(number, work, one) for number, (work, one) in enumerate(placed, 1)]
    with drawing():
        figures = [
            picture(
                _roofline(profile, [point for point in points if point[1].threads == threads], threads),
                "The roofline",
            )
            for threads in sorted({work.threads for work, _ in placed})
        ]
    note = Part(
        "quiet", "Each point has the colour of the level that holds its data, and the number of its row."
    )
    grid = table([">#", *headers], ([number, *row] for number, row in enumerate(rows, 1)))
    write_page(
        path, f"Trimtab roofline: {profile.name}", [*(Part("", line) for line in lines), *figures, note, grid]
    )


def write_similarity_page(
    path: Path, title: str, names: Sequence[str], matrix: Floats, lines: Sequence[str]
) -> None:
    with drawing():
        axes = (figure := Figure((8, 6.5))).subplots()
        figure.colorbar(axes.imshow(matrix, "Blues", vmax=1, interpolation="none"), label="similarity")
        ticks = range(0, len(names), -(-len(names) // MAX_NAMED))
        axes.set_xticks(ticks, [label(names[i]) for i in ticks], rotation=90, fontsize=7)
        axes.set_yticks(ticks, [label(names[i]) for i in ticks], fontsize=7)
        heat_map = picture(figure, "A heat map of similarity")
    write_page(path, f"Trimtab similarity: {title}", [*(Part("", line) for line in lines), heat_map])
