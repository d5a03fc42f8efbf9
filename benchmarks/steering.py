"""How quickly `set` takes effect, `--help` prints, and the terminal view answers a key at 10,000 tasks."""

import asyncio
import os
import subprocess
import sys
import time
from statistics import median

import msgspec
import numpy as np
from harness import CPUS, TRIMTAB, result, scratch, seconds, spread, started

from trimtab.clients import connect, feed
from trimtab.clients.remote import find_job
from trimtab.clients.view.app import View
from trimtab.core.messages import SnapshotReply
from trimtab.core.snapshot import LiveTask, Reading, Snapshot

TASKS = 10_000


def simulate_node() -> None:
    """Looks are answered with one process for each task. A real agent would need 50,000 descriptors."""
    keys = [(f"p{i}.1", f"t{i}.1") for i in range(TASKS)]
    tasks = [
        LiveTask(key, i, i if key[0] == "t" else None, "app", i, "0-127", i % 3)
        for i, own in enumerate(keys)
        for key in own
    ]
    scenes = []
    for tick in range(1, 200):
        totals = np.random.default_rng(0).random((TASKS, 8)) * [tick, tick, 0, 0, 0, 127, 0, 0]
        readings = [
            Reading("threads", tick, [t for _, t in keys], totals.tobytes()),
            Reading("job", tick, ["job"], totals[0, :5].tobytes()),
        ]
        snapshot = Snapshot(
            "node",
            tick,
            [*range(128)],
            "compute",
            True,
            tick,
            "steps",
            [],
            [],
            [],
            [],
            [],
            [],
            readings,
            tasks,
        )
        scenes.append(SnapshotReply(["node"], [msgspec.msgpack.encode(snapshot)]))
    feed.ask = lambda *_: scenes.pop(0)


def until_pinned(pid: int, cpu: int) -> float:
    """From the start of the command until the mask has changed."""
    begun = time.perf_counter()
    with subprocess.Popen([TRIMTAB, "set", "last", f"pin={cpu}"], stdout=subprocess.DEVNULL):
        while os.sched_getaffinity(pid) != {cpu}:
            time.sleep(0.001)
        return time.perf_counter() - begun


async def key_times() -> list[float]:
    """From a key to the table with its cursor moved, while the view goes on refreshing."""
    async with (view := View(find_job("last"))).run_test(size=(80, 24)):
        while len(view.picture.rows) < TASKS:
            await asyncio.sleep(0.1)
        table, times = view.query_one("TableWidget"), []
        for _ in range(100):
            begun = time.perf_counter()
            await asyncio.sleep(0.05)  # any lateness in waking is time that a key would have waited
            view.action_page(1)
            table.render()
            times.append(time.perf_counter() - begun - 0.05)
        return times


with scratch():
    bare, helps = (
        [seconds(command) for _ in range(15)]
        for command in ([sys.executable, "-c", "import click"], [TRIMTAB, "--help"])
    )
    print(f"  Python, importing click: {spread(bare)}")
    result("seconds for --help", median(helps), 0.15, spread(helps))
    with started([TRIMTAB, "run", "sleep", "999"]):
        time.sleep(2)
        pid, calls = connect().jobs()[0]["pid"], []
        commands = [until_pinned(pid, CPUS[i % 2]) for i in range(16)]
        for i in range(16):
            begun = time.perf_counter()
            connect().set("last", pin=CPUS[i % 2])
            calls.append(time.perf_counter() - begun)
    result("seconds from `trimtab set` to its effect", median(commands), 0.1, spread(commands))
    result("seconds for the Python client's set, read back", median(calls), 0.1, spread(calls))
    with started([TRIMTAB, "run", "sleep", "999"]):
        simulate_node()
        keys = sorted(asyncio.run(key_times()))
    result(f"seconds to answer a key at {TASKS:,} tasks, 95th percentile", keys[94], 0.1, spread(keys))
