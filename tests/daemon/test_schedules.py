"""Thousands of seeded schedules of faults, against the real uplink, spool, hub and store."""

import random
import shutil
import sqlite3
import tempfile
from pathlib import Path

import msgspec
import pytest
from simulation import new_job

from trimtab.core import messages
from trimtab.core.keys import Key
from trimtab.daemon.aggregator.ingest import Ingest
from trimtab.daemon.aggregator.live import Live
from trimtab.daemon.transport import link
from trimtab.daemon.transport.link import Uplink
from trimtab.daemon.transport.spool import Spool
from trimtab.store.writer import RunWriter

STEPS = 30
KEY = Key("node1", "agent", "public")


class World:
    """Each connection keeps its order, as TCP does, and loses what is on its way when it is cut."""

    def __init__(self, folder, seed):
        self.folder, self.chance, self.now = folder, random.Random(seed), 0.0
        self.taken, self.starts, self.disk_full, self.acknowledged = [], 0, False, set()
        self.start_aggregator()
        self.start_agent()

    def cut(self):
        self.up, self.down = [], []

    def start_aggregator(self):
        self.ingest = Ingest(self.folder / "runs", Live())
        self.cut()

    def start_agent(self):
        self.starts += 1
        self.uplink = Uplink("node1", f"s{self.starts}", Spool(self.folder / "spool", 2**20))
        self.uplink.own.put(self.now, [], [("s1", new_job("s1", mode="batch"))])
        self.cut()

    def sample(self):
        frame = b"\0" + str(len(self.taken)).encode()
        self.taken.append((frame, self.uplink.own, self.uplink.own.put(self.now, [(0, frame)], [])))

    def send(self):
        while data := self.uplink.current.outgoing(self.now):
            self.uplink.current.sent(self.now)
            self.up.append(data)

    def receive(self, most=1000):
        arrived, self.up = self.up[:most], self.up[most:]
        for data in arrived:
            self.down += self.ingest.receive(self.now, b"%d" % self.starts, messages.decode(data), KEY)
        self.down += self.ingest.tick(self.now)

    def hear(self, most=1000):
        arrived, self.down = self.down[:most], self.down[most:]
        for peer, message in arrived:
            if peer == b"%d" % self.starts and not isinstance(message, messages.PriorRuns):
                self.uplink.receive(self.now, message)

    def exchange(self):
        self.send()
        self.receive()
        self.hear()

    def step(self):
        self.now += self.chance.choice([0.1, 0.5, 1, 1, 2, 2, 40])
        some = self.chance.randrange(3)
        events = {
            self.sample: 8,
            self.exchange: 8,
            self.send: 3,
            self.cut: 1,
            self.start_agent: 0.7,
            self.start_aggregator: 0.7,
            lambda: self.receive(some): 3,
            lambda: self.hear(some): 3,
            lambda: self.up.extend(self.up[-1:]): 0.5,
            lambda: setattr(self, "disk_full", not self.disk_full): 0.7,
        }
        self.chance.choices(list(events), list(events.values()))[0]()

    def stored(self):
        frames = []
        for path in self.folder.glob("runs/*.trimtab"):
            db = sqlite3.connect(path)
            frames += [
                f
                for (data,) in db.execute("SELECT data FROM batches")
                for _, f in msgspec.msgpack.decode(data)
            ]
            db.close()
        return frames


@pytest.mark.parametrize("thousand", range(2))
def test_whatever_happens_each_sample_is_stored_once_and_in_order(thousand, monkeypatch):
    commit, world = RunWriter.commit, None

    def unless_full(writer):
        if world.disk_full:
            raise OSError(28, "No space left on device")
        commit(writer)

    monkeypatch.setattr(RunWriter, "commit", unless_full)
    monkeypatch.setattr(link, "WINDOW_BATCHES", 3)
    monkeypatch.setattr("logging.root.manager.disable", 50)
    for seed in range(1000 * thousand, 1000 * thousand + 1000):
        world = World(Path(tempfile.mkdtemp(dir="/dev/shm")), seed)
        try:
            for _ in range(STEPS):
                world.step()
            acknowledged = {frame for frame, sender, sequence in world.taken if sequence <= sender.durable}
            assert acknowledged <= set(world.stored()), seed
            world.disk_full = False
            for _ in range(200):
                world.now += 2
                world.exchange()
                if not world.uplink.held_bytes:
                    break
            assert world.stored() == [frame for frame, *_ in world.taken], seed
        finally:
            shutil.rmtree(world.folder)
