"""The agent's sender and the aggregator's hub, joined by a link that misbehaves."""

import random
from pathlib import Path

import numpy as np
import pytest
from simulation import new_job

from trimtab.core import messages
from trimtab.core.records import Ending, Usage
from trimtab.core.samples import Samples
from trimtab.daemon.aggregator.ingest import Ingest
from trimtab.daemon.aggregator.live import Live
from trimtab.daemon.reduction.reducer import Reducer
from trimtab.daemon.transport.link import Sender, Uplink
from trimtab.daemon.transport.spool import Spool
from trimtab.store.folder import find_run, run_paths
from trimtab.store.reader import Run


def frames(time, reducer=None):
    reducer = reducer or Reducer(0, {})
    reducer.add([Samples("load", time, ["node"], np.full((1, 3), time))])
    return reducer.flush().frames


def exchange(now, sender, ingest, copies=lambda: 1):
    answers = []
    while data := sender.outgoing(now):
        sender.sent(now)
        for _ in range(copies()):
            answers += ingest.receive(now, b"agent", messages.decode(data))
    for _, answer in answers + ingest.tick(now):
        for _ in range(copies()):
            sender.receive(now, answer)


@pytest.mark.parametrize("seed", range(8))
def test_every_sample_is_stored_once_despite_loss_repeats_and_restarts(seed):
    chance, sender, ingest = random.Random(seed), Sender("node1", "s"), Ingest(Path("runs"), Live())
    sender.put(0, [], [("a1", new_job("a1"))])
    reducer = Reducer(0, {})
    for now in range(1, 61):
        last = sender.put(
            now, frames(now, reducer), [("a1", Ending(wall_seconds=60, cpu_seconds=1))] * (now == 60)
        )
        if chance.random() < 0.08:
            ingest = Ingest(Path("runs"), Live())
        exchange(now, sender, ingest, lambda: chance.choices([0, 1, 2], [1, 8, 1])[0])
    for now in range(61, 130):
        exchange(now, sender, ingest)
    assert sender.durable >= last
    with find_run(Path("runs"), "a1") as run:
        assert [(t.time, t.block.values[t.at, 0, 0]) for t in run.ticks()] == [(t, t) for t in range(1, 61)]
        assert run.state == "finished"


def test_only_what_is_on_disk_is_acknowledged():
    Path("runs").write_text("a file is in the way")
    sender, ingest = Sender("node1", "s"), Ingest(Path("runs"), Live())
    sender.put(0, frames(1), [("a1", new_job("a1"))])
    for now in range(5):
        exchange(now, sender, ingest)
    assert (sender.joined, sender.durable) == (True, 0)
    Path("runs").unlink()
    exchange(6, sender, ingest)
    assert sender.durable == 1


def test_another_version_is_refused_by_name():
    ((_, answer),) = Ingest(Path("runs"), Live()).receive(0, b"agent", messages.Hello(version=99))
    assert "version 99" in answer.reason


def test_a_job_id_cannot_name_a_path(tmp_path):
    sender, ingest = Sender("node1", "s"), Ingest(Path("runs"), Live())
    sender.put(0, [], [("../x", new_job("../x"))])
    for now in range(3):
        exchange(now, sender, ingest)
    assert (sender.durable, list(tmp_path.iterdir())) == (1, [])


def test_one_job_on_two_nodes_is_one_run_and_another_user_cannot_join_it():
    ingest = Ingest(Path("runs"), Live())
    senders = {host: Sender(host, "s") for host in ("node1", "node2", "node3")}
    for i, (host, sender) in enumerate(senders.items()):
        job = new_job("s7", mode="batch", host=host, uid=1000 + (i == 2), started_unix=1e9 + i)
        used = Usage("u", host, cpus=4, cpu_seconds=10.0)
        sender.put(
            0, frames(1), [("s7", record) for record in (job, used, Ending(wall_seconds=5, cpu_seconds=10))]
        )
        for now in range(3):
            exchange(now, sender, ingest)
    with Run(run_paths(Path("runs"))[0]) as run:
        assert (run.hosts(), run.state) == ({"node1", "node2"}, "finished")
        assert (run.ending.wall_seconds, run.ending.cpu_seconds) == (6, 20)
        assert [tick.time for tick in run.ticks()] == [1, 2]


def test_a_damaged_file_in_the_spool_costs_only_itself():
    first = Uplink("node1", "s1", Spool(Path("spool"), 2**20))
    for time in range(4):
        first.own.put(0, [(time, b"\0x")] * (time > 0), [("a1", new_job("a1", number=0))] * (time == 0))
    next(Path("spool").glob("*/3")).write_bytes(b"torn")
    second, live = Uplink("node1", "s2", Spool(Path("spool"), 2**20)), Live()
    ingest = Ingest(Path("runs"), live)
    for now in range(4):
        exchange(now, second.current, ingest)
    with find_run(Path("runs"), "a1") as run:
        assert [frames for _, frames, _ in run.arrivals()] == [[(1, b"\0x")], [(3, b"\0x")]]
