"""`reduce` and `restore`."""

import sys
from collections import defaultdict
from pathlib import Path

import click

from ...core.errors import UserError
from ...core.text import series
from ..output import say, show, show_json
from . import options

MAX_BATCH_TICKS = 10000


@click.command()
@click.argument("trace_file", metavar="TRACE.csv[.gz]", type=options.FILE)
@click.option(
    "--frames", required=True, type=click.Path(dir_okay=False, path_type=Path), help="The file to write."
)
@options.tolerance("range in the trace")
@click.option(
    "--batch", default=10, show_default=True, type=click.IntRange(1, MAX_BATCH_TICKS), help="Ticks per frame."
)
@click.option(
    "--tasks-per-node",
    type=click.IntRange(1, 2**31),
    help="Tasks fill nodes in order of first appearance. [default: one node]",
)
@options.as_json
def reduce(
    trace_file: Path,
    frames: Path,
    tolerances: tuple[str, ...],
    batch: int,
    tasks_per_node: int | None,
    as_json: bool,
) -> None:
    """Play a trace through the agents' and the aggregator's reduction, and keep every byte that they send.

    A trace has the columns time, task, and one for each metric, as `trimtab export` prints them.

    \b
    Example:
      trimtab reduce trace.csv --frames trace.frames --tolerance 0.05 --tolerance flops=0.01
    """
    import msgspec
    import numpy as np

    from ...core.tolerances import parse_tolerances
    from ...core.traces import read_trace
    from ...daemon.reduction.framesfile import FramesWriter
    from ...daemon.reduction.simulate import simulate
    from ...reports.run.savings import grouping_lines, sizes, sizes_line
    from ..output import progress, replacing, working_on

    if frames.exists() and frames.samefile(trace_file):
        raise UserError("--frames names the trace itself; choose another file")
    with working_on(trace_file):
        trace = read_trace(trace_file)
    shares = parse_tolerances(tolerances, trace.metrics)
    if trace.left_out:
        say(f"trimtab: Left out {series(trace.left_out)}: only columns of numbers are metrics.")
    with replacing(frames) as file:
        ticks = progress(trace.ticks(), "Reducing", len(np.unique(trace.times)))
        outcome = simulate(
            trace, ticks, out := FramesWriter(file), shares, batch, tasks_per_node or len(trace.tasks)
        )
    grouping, size = outcome.grouping, sizes(int(np.count_nonzero(trace.values == trace.values)), out.size)
    if not as_json:
        show(sizes_line(size, shares), *grouping_lines([grouping]))
        return
    classes = [group for group in grouping.classes if group.tasks]
    show_json({
        "classes": [group.tasks for group in classes],
        "representatives": [group.representative for group in classes],
        "metrics": grouping.metrics,
        "outliers": msgspec.to_builtins(grouping.outliers),
        "clusterings": grouping.clusterings,
        "nodes": outcome.nodes,
        **size,
        "plan_bytes": outcome.plan_bytes,
    })  # fmt: skip


@click.command()
@click.argument("frames_file", metavar="FILE", type=options.FILE)
@options.bounds
def restore(frames_file: Path, bounds: bool) -> None:
    """Print the trace that `reduce` was given, each value within its bound, from the frames file alone.

    If the file is damaged, this prints what comes before the damage, and exits with status 2.

    \b
    Example:
      trimtab restore trace.frames > restored.csv
    """
    from itertools import chain

    from ...core.frames.playback import Frames, in_time_order, play
    from ...core.messages import Batch
    from ...daemon.reduction.framesfile import read_messages
    from ...reports.run.export import write_csv

    nodes: dict[int, list[Frames]] = defaultdict(list)
    damage = None
    with frames_file.open("rb") as file:
        try:
            for node, message in read_messages(file):
                if isinstance(message, Batch):
                    nodes[node].append(message.frames)
        except UserError as error:
            damage = error
    try:
        ticks = in_time_order([play(nodes[node], nodes[node]) for node in sorted(nodes)])
        if first := next(ticks, None):
            metrics = first.block.layout.metrics
            write_csv(
                chain([first], ticks), metrics, lambda _, key: key, sys.stdout, bounds=bounds, blank_rows=True
            )
    except ValueError as error:
        damage = UserError(f"{frames_file} is damaged ({error}); only what comes before could be restored")
    if damage:
        sys.stdout.flush()
        raise damage
