"""What, in the way that runs were made, can make a sound test mislead."""

from collections.abc import Iterator

import numpy as np

from .anova import FactorLayout
from .data import Data
from .linear import cells_of
from .selection import TIMES
from .units import split_title

SHORT_SECONDS = 0.02
# Of the time that a run was ready to use a CPU.
WAITING_SHARE = 0.2
# For each second of CPU time. A crowded CPU changes tasks every few milliseconds.
PREEMPTIONS = 60
_CURES = {
    "hyperfine": "Run it several times with few runs each, or use `trimtab experiment run`.",
    "Google Benchmark": "It does not apply with --benchmark_enable_random_interleaving.",
}


def cautions(data: Data, response: str, layout: FactorLayout) -> Iterator[str]:
    if data.origin.sequential:
        note = (
            f"{data.origin.sequential} does not interleave its runs: it makes all of one setting before the"
            f" next. A drift of the machine then looks like a difference, so a small p may mean nothing."
        )
        yield f"{note} {_CURES.get(data.origin.sequential, '')}".strip()
    elif (
        layout.factors
        and not layout.block
        and split_title(data.name(response))[0].lower() in TIMES
        and _grouped(data, layout)
    ):
        yield (
            "The rows of each setting come together. If the runs were made in that order, and not"
            " interleaved, a drift of the machine looks like a difference."
        )
    if data.origin.whole_processes and (short := int((data.numbers("time") < SHORT_SECONDS).sum())):
        yield (
            f"{short} of {len(data)} times are under {1000 * SHORT_SECONDS:g} ms, which is too short to time"
            f" well: starting a process takes about 1 ms. Make the runs longer."
        )
    if waited := _waited(data):
        yield (
            f"{waited} of {len(data)} runs waited for CPUs. Unless their own threads outnumber the CPUs,"
            f" other programs were in the way, and the times tell of those; repeat them on idle CPUs."
        )


def _grouped(data: Data, layout: FactorLayout) -> bool:
    cells = cells_of(map(data.factor, layout.factors), len(data))
    stretches = int(np.count_nonzero(np.diff(cells))) + 1
    return stretches == cells.max() + 1 and len(cells) >= 3 * stretches


def _waited(data: Data) -> int:
    """By trimtab's own metrics, where the table has them."""
    if data.has("total_involuntary_switches") and data.has("cpu_seconds"):
        # Every process is preempted a few times as it starts.
        usual = 20 + PREEMPTIONS * data.numbers("cpu_seconds")
        return int((data.numbers("total_involuntary_switches") > usual).sum())
    # Second best, since in a watched run that fills the machine the job also waits for trimtab.
    if data.has("job_wait") and data.has("job_cpu"):
        wait = data.numbers("job_wait")
        return int((wait > WAITING_SHARE * (wait + data.numbers("job_cpu"))).sum())
    return 0
