"""One aggregator, and many simulated agents of 64 tasks by 50 metrics at 1 Hz, over real sockets.

Encoding for them all would take more CPU time than there is, so they share frames that were encoded
beforehand, under a plan like the aggregator's. Usage: fan_in.py [AGENTS... | scrape]

For the scrape, they connect over TCP with keys, and also send the counters of a node with two disks, two
interfaces and two NUMA nodes, and of its own job.
"""

import os
import resource
import runpy
import sqlite3
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import msgspec
import numpy as np
import psutil
import zmq
from harness import CPUS, TRIMTAB, free_address, result, scrape, scratch, spread, started

from trimtab.core import messages
from trimtab.core.identity import identify
from trimtab.core.keys import Secret, make_keys, read_secret
from trimtab.core.records import Job, Task, Volume
from trimtab.core.samples import Samples
from trimtab.daemon.reduction.stream import Stream
from trimtab.daemon.transport import zeromq
from trimtab.daemon.transport.link import Sender
from trimtab.rules.loader import load_rules
from trimtab.rules.shipped import SHIPPED
from trimtab.sensors.catalogue import SENSORS

TASKS, METRICS, FRAME_TICKS, FRAMES = 64, 50, 10, 12
WARM_FRAMES = 4
# Each takes two descriptors.
AGENTS_IN_A_PROCESS = 2500
Chains = list[list[list[bytes]]]
"""A node's frames, by the turn at which it sends a key frame, and then by turn."""
ROWS = [f"p{i}.1" for i in range(TASKS)]
RULES = msgspec.to_builtins(load_rules(SHIPPED))
lock_step = runpy.run_path(str(Path(__file__).parent.parent / "tests/traces.py"))["lock_step"]


def encoded(frames: int, variants: int = 8) -> list[Chains]:
    """The nodes share phases that never recur, and differ in noise of about half the tolerance."""
    names = ["mpi_time", *(f"m{i}" for i in range(1, METRICS))]
    ticks, found = frames * FRAME_TICKS, []
    values = lock_step(ticks, variants * TASKS, METRICS, noise=0.025, phases=ticks) - 1
    for first in range(0, variants * TASKS, TASKS):
        plan = messages.Plan("", "process", 1, names[:3], 0, ROWS[:1] * (first == 0))
        found.append([[] for _ in range(frames)])
        for start, chain in enumerate(found[-1]):
            stream = Stream("probe", "process", names, lambda *_: 1.0)
            for tick, rows in enumerate(values[:, first : first + TASKS]):
                stream.pending.append(Samples("", tick + 1.0, ROWS, rows))
                if len(stream.pending) == FRAME_TICKS:
                    if len(chain) == start:
                        stream.encoder.restart()
                    chain.append(stream.flush({}, plan).frames)
    return found


class Agent:
    def __init__(self, number: int, job_nodes: int, endpoint: str, secret: Secret | None) -> None:
        self.sender, self.plans = Sender(f"node{number}", f"s{number}"), 0
        self.turn = self.restarted = 0
        self.socket = zeromq.connect(endpoint, secret, queue=True)
        self.socket.linger = 0
        me, first = identify(os.getpid()), number - number % job_nodes
        self.job = Job(
            f"a{first}", argv=["app"], mode="run", host=f"node{first}", boot_id="", started_unix=1e9,
            started_clock=0.0, root=me, owner=me, cpus=list(range(TASKS)), rules=RULES,
        )  # fmt: skip
        tasks = [Task(row, i, None, "app", number * TASKS + i) for i, row in enumerate(ROWS)]
        self.last = self.sender.put(time.monotonic(), [], [(self.job.key, r) for r in (self.job, *tasks)])

    def put(self, chains: Chains) -> None:
        frames = chains[self.restarted][self.turn]
        self.turn = count = self.turn + 1
        volume = Volume("", count * FRAME_TICKS * TASKS * METRICS, 0, count * FRAME_TICKS)
        self.last = self.sender.put(time.monotonic(), [(64, f) for f in frames], [(self.job.key, volume)])

    def count(self) -> None:
        readings = []
        for name, spec in SENSORS.items():
            if spec.row_scope.served and name != "counters":
                rows = (
                    [spec.scope] if spec.scope in ("node", "job") else [f"{spec.scope}:{i}" for i in (0, 1)]
                )
                values = np.random.default_rng().random((len(rows), len(spec.metrics))) * 1e9
                readings.append((self.job.key if spec.of_job else None, name, rows, values.tobytes()))
        health = dict.fromkeys(("cpu_seconds", "spool_bytes", "dropped_samples", "actions_in_force"), 1.0)
        zeromq.send(self.socket, messages.Counters(readings, health))

    def exchange(self) -> None:
        for _, message in zeromq.drain(self.socket):
            if isinstance(message, messages.Welcome | messages.Ack | messages.Rejoin):
                self.sender.receive(time.monotonic(), message)
            self.plans += isinstance(message, messages.Plan)
            if isinstance(message, messages.Restart):
                self.restarted = self.turn
        while (data := self.sender.outgoing(time.monotonic())) and zeromq.send(self.socket, data):
            self.sender.sent(time.monotonic())


def simulate(
    numbers: range, job_nodes: int, endpoint: str, secrets: list[Secret | None], begun: float
) -> tuple[int, int]:
    """How many of these agents got a plan, and how many still lack an acknowledgement."""
    zmq.Context.instance().max_sockets = 2 * AGENTS_IN_A_PROCESS
    agents, count = [Agent(n, job_nodes, endpoint, secrets[n]) for n in numbers], len(numbers)
    while time.monotonic() < begun - 0.5:
        for agent in agents:
            agent.exchange()
        time.sleep(0.5)
    for turn in range(FRAMES):
        for i, agent in enumerate(agents):
            time.sleep(max(begun + FRAME_TICKS * (turn + i / count) - time.monotonic(), 0))
            agent.exchange()
            agent.put(SHARED[i % len(SHARED)])
            agent.exchange()
            for counting in (agent, agents[i - count // 2]) if secrets[0] else ():
                counting.count()
    time.sleep(3)
    for agent in agents:
        agent.exchange()
    return sum(agent.plans > 0 for agent in agents), sum(a.sender.durable < a.last for a in agents)


def measure(count: int, job_nodes: int, *, scraped: bool = False) -> tuple[float, float]:
    """The aggregator's cores and MiB."""
    groups = [range(i, min(i + AGENTS_IN_A_PROCESS, count)) for i in range(0, count, AGENTS_IN_A_PROCESS)]
    with (
        scratch() as folder,
        ProcessPoolExecutor(len(groups), get_context("fork")) as nodes,
        ThreadPoolExecutor(1) as prometheus,
    ):
        endpoint, address, scrapes = f"ipc://{folder}/in.sock", "off", []
        secrets: list[Secret | None] = [None] * count
        if scraped:
            endpoint, address = f"tcp://{free_address()}", free_address()
            made = make_keys(folder / "keys", [f"node{i}" for i in range(count)], "agent")
            secrets = [*map(read_secret, made[1:])]
        with started([TRIMTAB, "aggregator", "--listen", endpoint, "--metrics", address]) as aggregator:
            time.sleep(1.5)
            begun, marks = time.monotonic() + 3 + count / 500, []
            ends = [nodes.submit(simulate, group, job_nodes, endpoint, secrets, begun) for group in groups]
            for turn in range(1, FRAMES + 1):
                time.sleep(max(begun + FRAME_TICKS * turn - time.monotonic(), 0))
                if scraped and WARM_FRAMES <= turn < FRAMES:
                    scrapes.append(prometheus.submit(_timed_scrape, address))
                marks.append(_usage(aggregator))
            planned, late = map(sum, zip(*(end.result() for end in ends), strict=True))
            status = Path(f"/proc/{aggregator.pid}/status").read_text()
        stored = sum(
            sqlite3.connect(path).execute("SELECT count(*) FROM batches").fetchone()[0]
            for path in folder.glob("runs/*.trimtab")
        )
    peak = int(status.partition("VmHWM:")[2].split()[0]) / 1024
    (then, cpu_then, _), (now, cpu_now, _) = marks[WARM_FRAMES - 1], marks[-1]
    cores = (cpu_now - cpu_then) / (now - then)
    print(
        f"{count} agents, {job_nodes} to a job: {cores:.3f} cores, peak {peak:.0f} MiB; "
        f"{planned} got plans; MiB every {FRAME_TICKS} s:",
        *(f"{rss:.0f}" for *_, rss in marks),
    )
    result("  frames lost, or unacknowledged after 3 s", count * FRAMES - stored + late, 0)
    if scraped:
        times, series = zip(*(done.result() for done in scrapes), strict=True)
        result("  seconds for the slowest scrape", max(times), 2, f"{spread(times)}; {max(series):,} series")
    return cores, peak


def _timed_scrape(address: str) -> tuple[float, int]:
    begun, text = time.perf_counter(), scrape(address)
    return time.perf_counter() - begun, text.count(b"\ntrimtab_")


def _usage(process: psutil.Process) -> tuple[float, float, float]:
    return time.monotonic(), sum(process.cpu_times()[:2]), process.memory_info().rss / 2**20


resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
SHARED = encoded(FRAMES)
print(f"On CPUs {CPUS}, with frames of {len(SHARED[1][0][-1][0])} B", flush=True)
if sys.argv[1:] == ["scrape"]:
    measure(1000, 1, scraped=True)
elif sizes := [int(word) for word in sys.argv[1:]]:
    for size in sizes:
        measure(size, size)
else:
    (small, _), (large, memory) = measure(100, 100), measure(1000, 1000)
    result("cores at 1,000 agents", large, 1)
    result("MiB at 1,000 agents", memory, 1024)
    result("cost of an agent at 1,000 / at 100", large / small / 10, 1.25)
    result("cores at 10,000 agents", measure(10000, 10000)[0], 1)
    measure(1000, 1, scraped=True)
