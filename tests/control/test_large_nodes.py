"""The shipped rules, the controller and the pin actuator, on a simulated kernel with 16 to 256 CPUs.

As in Linux, each CPU runs its queue in turns, and a wait is booked only when the thread next runs.
"""

from collections import defaultdict, deque
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from simulated_control import MemoryJournal
from simulation import new_job

from trimtab.actuators import affinity, pin
from trimtab.actuators.base import Subject
from trimtab.control import events
from trimtab.core.identity import TaskId
from trimtab.core.samples import Samples
from trimtab.core.topology import Cpu, Topology
from trimtab.daemon.agent.steering import Steering
from trimtab.daemon.outbox import Outbox
from trimtab.rules.evaluator import Evaluator
from trimtab.rules.loader import load_rules
from trimtab.rules.shipped import SHIPPED
from trimtab.sensors.demand import ThreadDemand
from trimtab.sensors.probes import Probes
from trimtab.sensors.signals import Signals

BASE = load_rules(SHIPPED)
TURN_SECONDS, TURNS = 0.004, 25
SIZES = [16, 64, 256]


def node_of(cpus, smt=1, nodes=1):
    """As on most real nodes, CPU 0 shares its core with the first CPU of the second half."""
    cores = cpus // smt
    places = {}
    for cpu in range(cpus):
        node = cpu % cores * nodes // cores
        places[cpu] = Cpu(cpu % cores, node * 2 // max(nodes, 2), node, node)
    return Topology(places, [list(places)])


class Task:
    def __init__(self, **fields):
        vars(self).update(fields)


class Kernel:
    """Busy threads of one process, each held on one CPU, and busy neighbours."""

    def __init__(self, monkeypatch, topology, homes, neighbours=(), trimtab_cpus=0.0):
        self.topology, self.given, self.trimtab_cpus = topology, frozenset(topology.cpus), trimtab_cpus
        stat = SimpleNamespace(start_ticks=0, name=b"app", ppid=1)
        process = Task(pid=2, id=TaskId(2, 0), rank=None, stat=stat, environment={}, threads={})
        for tid, cpu in enumerate(homes, 2):
            process.threads[tid] = Task(
                tid=tid,
                key=f"t{tid}",
                process=process,
                stat=stat,
                cpu=cpu,
                mask=frozenset({cpu}),
                ran_until=0.0,
            )
        self.threads, self.now, self.found = list(process.threads.values()), 0.0, set()
        self.queues = defaultdict(deque)
        for task in (*self.threads, *(Task(cpu=cpu, ran_until=0.0) for cpu in neighbours)):
            self.queues[task.cpu].append(task)
        monkeypatch.setattr(affinity, "usable_cpus", lambda _: self.given)
        monkeypatch.setattr(pin, "read_mask", lambda task: process.threads[task.id].mask)
        monkeypatch.setattr(
            pin, "set_mask", lambda undo, *_: self._move(process.threads[undo.thread.id], undo.applied)
        )
        job = new_job("job", cpus=sorted(self.given))
        tree = SimpleNamespace(threads=self.threads, processes={})
        subject = Subject(
            job, tree, Probes(), Path(), None, lambda: topology, lambda: self.given, list, None, None
        )
        self.steering = Steering(subject, Outbox(0.0), MemoryJournal())
        self.evaluator = Evaluator(BASE, ["thread", "job"])

    def _move(self, thread, mask):
        self.queues[thread.cpu].remove(thread)
        thread.mask, thread.cpu = mask, min(mask)
        self.queues[thread.cpu].append(thread)

    def _step(self):
        start, ran, waited = self.now, defaultdict(float), defaultdict(float)
        for turn in range(TURNS):
            for queue in filter(None, self.queues.values()):
                task, began = queue[0], start + turn * TURN_SECONDS
                ran[task] += TURN_SECONDS
                waited[task] += max(began - task.ran_until, 0)
                task.ran_until = began + TURN_SECONDS
                queue.rotate(-1)
        self.now = round(start + TURNS * TURN_SECONDS, 3)
        seconds = self.now - start
        rows = [[ran[t] / seconds, waited[t] / seconds, 0, 0, 0, t.cpu, 1, 0] for t in self.threads]
        keys = [thread.key for thread in self.threads]
        use = sum(row[0] for row in rows) / len(self.given)
        return Signals(
            start=start,
            threads=Samples("threads", self.now, keys, np.array(rows, float)),
            masks=[thread.mask for thread in self.threads],
            process_keys=keys,
            idle={cpu: float(not self.queues[cpu]) for cpu in self.given},
            given=self.given,
            topology=self.topology,
            latest={},
            extra={"blocked_share": 0.0, "mean_use": use, "gpu": 0.0, "trimtab_cpus": self.trimtab_cpus},
            runnable=[True] * len(keys),
        )

    def run(self, seconds):
        while self.now < seconds:
            signals = self._step()
            demand = ThreadDemand(signals, self.threads, {})
            signals.learn(self.steering.controller.rules.signals(self.now, demand))
            evaluation = self.evaluator.evaluate(signals)
            self.found |= {name for name in evaluation.firing if BASE.outputs[name].finding}
            self.steering.send(self.now, events.Evaluated(self.evaluator, evaluation, "job", demand, 0.0))
        return self

    @property
    def actions(self):
        return self.steering.controller.state.in_force

    def used(self, field):
        return {getattr(self.topology.cpus[thread.cpu], field) for thread in self.threads}


@pytest.mark.parametrize("cpus", SIZES)
@pytest.mark.parametrize("nodes", [1, 8])
def test_threads_stacked_on_one_cpu_are_all_spread_at_once(monkeypatch, cpus, nodes):
    kernel = Kernel(monkeypatch, node_of(cpus, nodes=nodes), [0] * cpus).run(0.3)
    assert (len({thread.cpu for thread in kernel.threads}), len(kernel.actions)) == (cpus, 1)
    assert kernel.run(3).found == {"stacked"}


@pytest.mark.parametrize("cpus", SIZES)
def test_a_few_stacked_threads_stay_on_their_node(monkeypatch, cpus):
    kernel = Kernel(monkeypatch, node_of(cpus, smt=2, nodes=2), [0] * (cpus // 4)).run(1)
    assert (len(kernel.used("core")), kernel.used("node")) == (cpus // 4, {0})


@pytest.mark.parametrize("cpus", SIZES)
@pytest.mark.parametrize("smt", [1, 2])
def test_one_thread_on_each_core_is_healthy(monkeypatch, cpus, smt):
    kernel = Kernel(monkeypatch, node_of(cpus, smt), range(cpus // smt)).run(3)
    assert (kernel.found, kernel.actions) == (set(), [])
    assert Kernel(monkeypatch, node_of(cpus, smt), range(cpus // smt // 4)).run(3).found == {"unused_cpus"}


@pytest.mark.parametrize("cpus", SIZES)
def test_threads_packed_on_siblings_get_whole_cores(monkeypatch, cpus):
    packed = [*range(cpus // 4), *range(cpus // 2, 3 * cpus // 4)]
    kernel = Kernel(monkeypatch, node_of(cpus, smt=2), packed).run(3)
    assert (kernel.found, len(kernel.used("core"))) == ({"packed_cores"}, cpus // 2)


@pytest.mark.parametrize("cpus", SIZES)
def test_stacked_threads_on_a_busy_node_are_found_despite_an_unbound_idle_helper(monkeypatch, cpus):
    kernel = Kernel(monkeypatch, node_of(cpus), [0, 0], neighbours=range(1, cpus))
    kernel.threads[0].process.threads[9] = Task(tid=9, mask=kernel.given, active_at=0.0)
    assert (kernel.run(2).found, kernel.actions) == ({"confined"}, [])


@pytest.mark.parametrize("cpus", SIZES)
def test_one_neighbour_is_found_on_a_full_node_but_trimtab_is_none(monkeypatch, cpus):
    assert Kernel(monkeypatch, node_of(cpus), range(cpus), neighbours=[3]).run(2).found == {"contended"}
    assert Kernel(monkeypatch, node_of(cpus), range(cpus), [3], trimtab_cpus=0.5).run(2).found == set()
