"""Commands on 10,000 stored runs and on a week-long run, beside a tenth of each.

Usage: scale.py [runs | week]
The week is simulated: 8 threads at 1 Hz, in frames of ten ticks, through the real encoder.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
from harness import TRIMTAB, result, scratch
from msgspec.structs import replace

from trimtab.core.records import Ending, Task, Volume
from trimtab.core.samples import Samples
from trimtab.daemon.reduction.reducer import Reducer
from trimtab.store.folder import find_run
from trimtab.store.format import Source
from trimtab.store.writer import RunWriter

WEEK_SECONDS, THREADS = 7 * 86400, 8
Costs = dict[str, tuple[float, float]]


def costs(*commands: str) -> Costs:
    """The CPU seconds and peak MiB of each."""
    found = {}
    for command in commands:
        process = subprocess.Popen(
            [TRIMTAB, *command.split()], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        _, process.returncode, usage = os.wait4(process.pid, 0)
        assert process.returncode == 0, command
        found[command] = usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024
    return found


def compare(what: str, small: Costs, large: Costs) -> None:
    for command, (seconds, mib) in large.items():
        detail = f"{seconds:.1f} s of CPU and {mib:.0f} MiB; {small[command][0]:.1f} s for a tenth"
        result(f"{what}, `{command}`, over a tenth of that", seconds / small[command][0], 10, detail)


def many_runs() -> None:
    with find_run(Path("runs"), "last") as run:
        job, records = run.job, [*run.records(Task), *run.records(Volume), *run.records(Ending)]
    measured, made = [], 0
    for count in (1000, 10000):
        for made in range(made + 1, count + 1):  # noqa: B020
            earlier = replace(job, key=f"a{made:09x}", started_unix=job.started_unix - made)
            (writer := RunWriter(Path("runs"), earlier)).add_records(records)
            writer.commit()
        measured.append(costs("runs", "report last", "report a000000007", "run sleep 1"))
    compare("10,000 runs", *measured)


def long_run() -> None:
    with find_run(Path("runs"), "last") as run:
        writer = RunWriter(Path("long"), replace(run.job, cpus=list(range(THREADS))))
    chance, reducer, rows = np.random.default_rng(0), Reducer(1, {}), [f"t{i}.1" for i in range(THREADS)]
    writer.add_records(
        [Task("p0.1", 0, None, "app"), *(Task(row, 0, i, "app") for i, row in enumerate(rows))]
    )
    measured = []
    for frame in range(1, WEEK_SECONDS // 10 + 1):
        values = np.zeros((10, THREADS, 8))
        values[:, :, 0] = chance.normal(0.3 if frame % 60 == 0 else 0.95, 0.02, (10, THREADS))
        reducer.add(Samples("threads", 10.0 * frame + i - 9, rows, tick) for i, tick in enumerate(values))
        writer.add(Source("s", "", 0.0), frame, reducer.flush().frames, [])
        if frame in (WEEK_SECONDS // 100, WEEK_SECONDS // 10):
            seconds = 10 * frame
            writer.add_records(
                [Volume("", 0, 0, seconds), Ending(wall_seconds=seconds, cpu_seconds=7.0 * seconds)]
            )
            writer.commit()
            shutil.copy(writer.path, "week.trimtab")
            measured.append(costs("report week.trimtab", "report week.trimtab --html week.html"))
    stored, page = (path.stat().st_size / 2**20 for path in (writer.path, Path("week.html")))
    print(f"The week takes {stored:.1f} MiB, and its page {page:.1f}")
    compare("A week", *measured)


with scratch():
    subprocess.run([TRIMTAB, "run", "sleep", "1"], capture_output=True, check=True)
    for name, part in (("week", long_run), ("runs", many_runs)):
        if name in (sys.argv[1:] or [name]):
            part()
