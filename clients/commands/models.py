"""`machine`, `stencil` and `roofline`."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from ...core.errors import UserError
from ...core.paths import host_name
from ..output import progress, replacing, say, show, show_json, show_table
from . import options


@click.command()
@click.option("--name", help="What to store it under. [default: the host's name]")
@click.option(
    "--mpi",
    "launcher",
    metavar="COMMAND",
    help="What starts two ranks, such as 'srun -N2', or off. [default: mpiexec -n 2]",
)
@click.option("--show", "stored", is_flag=True, help="Only show the stored profile.")
@options.as_json
def machine(name: str | None, launcher: str | None, stored: bool, as_json: bool) -> None:
    """Measure this machine's bandwidths, latencies and peak, and store its profile.

    It needs a C compiler with OpenMP, and the CPUs to itself.

    \b
    Example:
      trimtab machine
    """
    import msgspec

    from ...experiments.loader import NAME_PATTERN
    from ...experiments.profiling import BANDWIDTHS, load_profile, measure, profile_path

    if stored:
        profile = load_profile(name or host_name())
    elif not re.fullmatch(NAME_PATTERN, name := name or host_name()):
        raise UserError(f"'{name}' cannot name a profile; give --name, with letters, digits and dashes")
    else:
        profile = measure(
            name,
            launcher,
            lambda steps: progress(steps, "Measuring", len(steps)),
            lambda note: say(f"trimtab: {note}"),
        )
        profile_path(name).parent.mkdir(parents=True, exist_ok=True)
        with replacing(profile_path(name)) as file:
            file.write(msgspec.json.format(msgspec.json.encode(profile)))
        say(f"Stored it in {profile_path(name)}")
    if as_json:
        show_json(msgspec.to_builtins(profile))
        return
    peaks = ", ".join(f"{flops / 1e9:.3g} on {threads}" for threads, flops in profile.flops.items())
    show(
        f"{profile.name}: {profile.facts.get('processor', 'a processor')}, running at"
        f" {profile.hertz / 1e9:.2f} GHz",
        f"Peak GFLOP/s, by threads: {peaks}",
        "",
    )
    rows = (
        [
            level.name,
            level.bytes and level.bytes // 1024,
            f"{1e9 * level.latency_seconds:.3g}",
            threads,
            *(f"{getattr(level, kernel)[threads] / 1e9:.3g}" for kernel in BANDWIDTHS),
        ]
        for level in profile.levels
        for threads in level.load
    )
    show_table(
        ["LEVEL", "KiB", "LATENCY ns", "THREADS", *(f"{kernel.upper()} GB/s" for kernel in BANDWIDTHS)], rows
    )
    if profile.mpi:
        show(
            "",
            f"MPI: {1e6 * profile.mpi.latency_seconds:.3g} µs, and"
            f" {profile.mpi.bytes_per_second / 1e9:.3g} GB/s",
        )


@click.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path), required=False)
@click.option("--dimensions", type=click.IntRange(2, 3), default=2, show_default=True)
@click.option(
    "--shape", type=click.Choice(["star", "box"], case_sensitive=False), default="star", show_default=True
)
@click.option("--radius", type=click.IntRange(1, 8), default=1, show_default=True)
@click.option(
    "--coefficients",
    type=click.Choice(["homogeneous", "heterogeneous", "point-symmetric", "isotropic"], case_sensitive=False),
    default="isotropic",
    show_default=True,
)
@click.option("--variable", is_flag=True, help="Make each coefficient an array over the grid.")
@click.option(
    "--size",
    type=click.IntRange(1, 10**6),
    help="Predict its speed on a grid of this edge, by the ECM model.",
)
@click.option("--threads", type=click.IntRange(1), default=1, help="For that prediction. [default: 1]")
@options.profile
@options.in_core
@options.as_json
def stencil(
    folder: Path | None,
    size: int | None,
    threads: int,
    profile: str | None,
    in_core: tuple[float, float] | None,
    as_json: bool,
    **kind: Any,
) -> None:
    """Write a stencil in OpenMP C, with an experiment on it, into FOLDER.

    Without FOLDER, it only gives the counts and the prediction.

    \b
    Example:
      trimtab stencil heat --dimensions 3 --radius 2
      trimtab experiment run heat/stencil.yaml
    """
    from ...analysis.stencils import Stencil
    from ...experiments.generator import measure_in_core, title, write_stencil
    from ...experiments.profiling import load_profile
    from ...experiments.roofline import ecm_of

    own = Stencil(**kind)
    found: dict[str, Any] = kind | {
        "points": own.points,
        "flops": own.flops,
        "bytes": own.bytes,
        "intensity": own.flops / own.bytes,
    }
    lines = [
        f"{title(own)}: {own.points} points, and {own.flops} FLOP and {own.bytes} bytes for each update."
    ]
    if size:
        if size <= 2 * own.radius:
            raise UserError(f"a grid of {size} has no inside for that radius; give a larger --size")
        known = load_profile(profile or host_name())
        ecm = found["ecm"] = ecm_of(own, known, in_core or measure_in_core(own, known), size, None, threads)
        lines.append(
            f"ECM {ecm['model']} cycles a line: {ecm['gflops']:.3g} GFLOP/s, or"
            f" {ecm['sweep_seconds']:.3g} s a sweep."
        )
    if folder:
        write_stencil(own, folder, re.sub(r"\W+", "-", folder.resolve().name).strip("-") or "stencil")
        lines.append(f"Wrote {folder / 'stencil.c'}. Try `trimtab experiment run {folder / 'stencil.yaml'}`.")
    if as_json:
        show_json(found)
    else:
        show(*lines)


@click.command()
@click.argument("names", metavar="RUN|EXPERIMENT...", nargs=-1, required=True)
@options.counts
@options.profile
@options.in_core
@options.html
@options.as_json
def roofline(
    names: Sequence[str],
    flops: float | None,
    moved: float | None,
    profile: str | None,
    in_core: tuple[float, float] | None,
    html: Path | None,
    as_json: bool,
) -> None:
    """Place runs under a machine's roofline, and name what bounds them.

    A generated stencil also gets its ECM prediction.

    \b
    Example:
      trimtab roofline heat --html roofline.html
      trimtab roofline last --flops 2e11 --bytes 8e11
    """
    from ...experiments.profiling import load_profile
    from ...experiments.roofline import roofline_points
    from ...reports.study import rooflines
    from ..inputs import open_works

    opened = [(name, open_works(name, flops, moved)) for name in names]
    known = load_profile(profile or opened[0][1].host)
    points = [
        point
        for name, own in opened
        for point in roofline_points(name, own.works, known, own.stencil, in_core)
    ]
    headers = rooflines.headers(points)
    rows = list(rooflines.rows(points))
    lines = list(rooflines.lines(points))
    if html:
        from ...reports.html.model_pages import write_roofline_page

        write_roofline_page(
            html, known, [(point.work, point.placed) for point in points], headers, rows, lines
        )
        say(f"Wrote {html}")
    if as_json:
        show_json([point.work._asdict() | point.placed._asdict() | {"ecm": point.ecm} for point in points])
    else:
        show_table(headers, rows, cut=False)
        show("", *lines)
