"""The agent's sender and the aggregator's hub, joined by a link that misbehaves."""

import random
from pathlib import Path

import numpy as np
import pytest
from simulation import new_job

from trimtab.core import messages
from trimtab.core.records import Ending
from trimtab.core.samples import Samples
from trimtab.daemon.aggregator.hub import Hub
from trimtab.daemon.aggregator.live import Live
from trimtab.daemon.link import Sender
from trimtab.daemon.reduction.reducer import Reducer
from trimtab.store.folder import find_run


def frames(time, reducer=None):
    reducer = reducer or Reducer(0, {})
    reducer.add([Samples("load", time, ["node"], np.full((1, 3), time))])
    return reducer.flush().frames


def exchange(now, sender, hub, copies=lambda: 1):
    answers = []
    while data := sender.outgoing(now):
        sender.sent(now)
        for _ in range(copies()):
            answers += hub.receive(now, b"agent", messages.decode(data))
    for _, answer in answers + hub.tick(now):
        for _ in range(copies()):
            sender.receive(now, answer)


@pytest.mark.parametrize("seed", range(8))
def test_every_sample_is_stored_once_despite_loss_repeats_and_restarts(seed):
    chance, sender, hub = random.Random(seed), Sender("node1", "s"), Hub(Path("runs"), Live())
    sender.put(0, [], [("a1", new_job("a1"))])
    reducer = Reducer(0, {})
    for now in range(1, 61):
        last = sender.put(
            now, frames(now, reducer), [("a1", Ending(wall_seconds=60, cpu_seconds=1))] * (now == 60)
        )
        if chance.random() < 0.08:
            hub = Hub(Path("runs"), Live())
        exchange(now, sender, hub, lambda: chance.choices([0, 1, 2], [1, 8, 1])[0])
    for now in range(61, 130):
        exchange(now, sender, hub)
    assert sender.durable >= last
    with find_run(Path("runs"), "a1") as run:
        assert [(t.time, t.block.values[t.at, 0, 0]) for t in run.ticks()] == [(t, t) for t in range(1, 61)]
        assert run.state == "finished"


def test_only_what_is_on_disk_is_acknowledged():
    Path("runs").write_text("a file is in the way")
    sender, hub = Sender("node1", "s"), Hub(Path("runs"), Live())
    sender.put(0, frames(1), [("a1", new_job("a1"))])
    for now in range(5):
        exchange(now, sender, hub)
    assert (sender.joined, sender.durable) == (True, 0)
    Path("runs").unlink()
    exchange(6, sender, hub)
    assert sender.durable == 1


def test_another_version_is_refused_by_name():
    ((_, answer),) = Hub(Path("runs"), Live()).receive(0, b"agent", messages.Hello(version=99))
    assert "version 99" in answer.reason


def test_the_hold_fills_but_keeps_records():
    sender = Sender("node1", "s", hold_bytes=1000)
    held = 0
    while sender.has_room:
        held = sender.put(held, frames(held), [])
    assert 1 < held < 25
    assert sender.put(100, [], [("a1", new_job("a1"))]) == held + 1


def test_a_job_id_cannot_name_a_path(tmp_path):
    sender, hub = Sender("node1", "s"), Hub(Path("runs"), Live())
    sender.put(0, [], [("../x", new_job("../x"))])
    for now in range(3):
        exchange(now, sender, hub)
    assert (sender.durable, list(tmp_path.iterdir())) == (1, [])
