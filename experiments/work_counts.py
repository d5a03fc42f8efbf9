"""How much work a run or an experiment did, and from where each count comes."""

from collections import defaultdict
from collections.abc import Iterator
from statistics import geometric_mean

import numpy as np

from ..analysis.machines import LINE_BYTES, Work
from ..core.errors import UserError
from ..core.records import Region
from ..store.reader import Run
from .generator import DESCRIPTION
from .measures import run_means
from .results import Experiment, Result
from .spec import TIME, Setting, setting_words

OWN_SENSORS = ("flops", "bytes")


def _own_totals(run: Run) -> dict[str, float]:
    """The last value of the program's sensors `flops` and `bytes`, summed over its processes."""
    last: dict[tuple[str, str], float] = {}
    for prefix, _, block in run.blocks(["program"]):
        for row, values in zip(block.layout.rows, block.values[:, :, 0].T, strict=True):
            name = row.removeprefix("sensor:").rpartition(":")[0]
            if name in OWN_SENSORS and (known := values[np.isfinite(values)]).size:
                last[name, prefix + row] = float(known[-1])
    return {
        name: total
        for name in OWN_SENSORS
        if (total := sum(v for (own, _), v in last.items() if own == name))
    }


def run_work(run: Run, flops: float | None, moved: float | None) -> Work:
    """A count that cannot be had is 0."""
    seconds, ending, means = run.summary().wall_seconds, run.ending, run_means(run)
    if not ending or ending.exit_code or seconds <= 0:
        raise UserError(
            f"run {run.job.key} failed or has not finished, so its time means nothing; choose another"
        )
    own, misses = _own_totals(run), means.get("perf_cache_misses", 0) * seconds * LINE_BYTES
    offers = {
        "FLOP": [(flops, "as given"), (own.get("flops"), "from the program's sensor")],
        "bytes": [
            (moved, "as given"),
            (own.get("bytes"), "from the program's sensor"),
            (misses, "from the count of cache misses"),
        ],
    }
    counts = {
        name: next((offer for offer in own if offer[0]), (0.0, "unknown")) for name, own in offers.items()
    }
    mpi = [region for region in run.records(Region) if region.kind == "mpi"]
    ranks = max(len({region.task for region in mpi}), 1)
    source = "; ".join(
        [
            *(f"{name} {how}" for name, (_, how) in counts.items()),
            *(["messages from the probe"] if mpi else []),
        ]
    )
    # Cache misses have gone to the memory, whatever the size of the data.
    footprint = None if counts["bytes"][0] == misses else means.get("job_resident")
    return Work(
        f"{run.job.key} {run.job.program}",
        seconds,
        counts["FLOP"][0] or 0.0,
        counts["bytes"][0] or 0.0,
        max(round(ending.cpu_seconds / seconds), 1),
        source,
        footprint,
        sum(region.count for region in mpi if region.bytes) / ranks,
        sum(region.bytes for region in mpi) / ranks,
        sum(region.total_seconds for region in mpi) / ranks,
    )


def experiment_works(
    experiment: Experiment, flops: float | None, moved: float | None
) -> Iterator[tuple[Setting, Work]]:
    """For each setting. The responses `flop`, `bytes`, `seconds` and `footprint` are used where there are
    any."""
    experiment.data()  # which says so if no run has succeeded
    by_setting: dict[tuple[int, ...], list[Result]] = defaultdict(list)
    for result in experiment.results():
        if result.status == "ok":
            by_setting[
                tuple(
                    list(f.levels).index(result.setting[name]) for name, f in experiment.spec.factors.items()
                )
            ].append(result)
    source = (
        "as given"
        if flops and moved
        else "from the generator"
        if (experiment.source / DESCRIPTION).exists()
        else "from the program's output"
    )
    for _, results in sorted(by_setting.items()):
        setting = results[0].setting
        means = {
            name: geometric_mean(own)
            for name in ("flop", "bytes", "seconds", "footprint", "cpu_seconds", TIME)
            if min(own := [result.values.get(name, 0) for result in results]) > 0
        }
        named = int(setting.get("threads", 1)) * int(setting.get("ranks", 1))
        threads = (
            named if "threads" in setting else max(round(means.get("cpu_seconds", 0) / means[TIME]), named)
        )
        label = setting_words(
            {name: level for name, level in setting.items() if len(experiment.spec.factors[name].levels) > 1}
        )
        yield (
            setting,
            Work(
                label,
                means.get("seconds", means[TIME]),
                flops or means.get("flop", 0.0),
                moved or means.get("bytes", 0.0),
                threads,
                f"FLOP and bytes {source}",
                means.get("footprint"),
            ),
        )
