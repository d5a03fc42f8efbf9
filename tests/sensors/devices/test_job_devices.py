"""A job's share of its node's GPUs and energy, and the findings that follow, in simulated time."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
from support import write_tree

from trimtab.control.detectors.base import RunTotals
from trimtab.control.detectors.gpus import detect, energy_joules, gpu_seconds
from trimtab.core import clock
from trimtab.core.identity import TaskId
from trimtab.core.records import Job
from trimtab.reports.run.devices import device_lines
from trimtab.sensors.base import JobSources
from trimtab.sensors.devices.energy import JobEnergy
from trimtab.sensors.devices.job_gpus import JobGpuUse
from trimtab.sensors.devices.state import Gpu, ProcessUse
from trimtab.sensors.node import Node

MAIN, WORKER, STRANGER = 10, 11, 99
SLURM = {"SLURM_JOB_ID": "7", "SLURM_GPUS_ON_NODE": "1"}


class FakeThread:
    def __init__(self, pid, environment):
        self.process = SimpleNamespace(pid=pid, environment=environment)
        self.stat = SimpleNamespace(name=b"python", state=b"R", cpu=0)
        self.cpu_seconds = self.wait_seconds = 0.0


class Simulation:
    def __init__(self, root):
        self.now, self.root, self.environment = 0.0, root, {}
        self.main, self.worker = (FakeThread(pid, self.environment) for pid in (MAIN, WORKER))
        threads = [self.main, self.worker]
        self.tree = SimpleNamespace(threads=threads, processes={t.process.pid: t.process for t in threads})
        self.node = Node(root)
        self.sources = JobSources._make([None] * len(JobSources._fields))._replace(
            tree=self.tree, node=self.node
        )
        self.sources = self.sources._replace(record=SimpleNamespace(scheduler=None))
        write_tree(root, {"proc/self/ns/pid": ""})

    def start(self):
        self.sensor = JobGpuUse(self.sources)
        return self

    def open(self, device):
        (self.root / f"proc/{MAIN}/fd").mkdir(parents=True)
        (self.root / f"proc/{MAIN}/fd/5").symlink_to(device)

    def run(self, seconds, *gpus, main=0.0, worker=0.0, wait=0.0):
        for _ in range(seconds):
            self.now += 1
            self.main.cpu_seconds += main
            self.worker.cpu_seconds += worker
            self.worker.wait_seconds += wait
            self.node.gpus.put(list(gpus))
            self.reading = self.sensor.read()

    def totals(self):
        root = TaskId(MAIN, 0)
        job = Job(
            "a1", argv=["train"], mode="run", host="node", boot_id="", started_unix=0, started_clock=0,
            root=root, owner=root, cpus=[0, 1],
            scheduler="slurm" if "SLURM_JOB_ID" in self.environment else None,
        )  # fmt: skip
        return RunTotals.of_records(job, self.sensor.take_records())

    def findings(self):
        return list(detect(self.totals()))


@pytest.fixture
def job(tmp_path, monkeypatch):
    simulation = Simulation(tmp_path)
    monkeypatch.setattr(clock, "now", lambda: simulation.now)
    return simulation.start()


def gpu(busy, *pids, number=0, **facts):
    processes = {pid: ProcessUse(2**30) for pid in pids}
    facts = {"device_file": f"/dev/nvidia{number}", "watts": 100, "processes": processes} | facts
    return Gpu(f"GPU-{number}", "Test", busy=busy, **facts)


@pytest.mark.parametrize(
    "environment", [{}, {"CUDA_VISIBLE_DEVICES": "0"}, SLURM | {"SLURM_GPUS_ON_NODE": "0"}]
)
def test_a_job_that_has_no_gpu_has_no_row_and_no_line(job, environment):
    job.environment |= environment
    job.run(20, gpu(0), gpu(1, STRANGER, number=1))
    assert (job.reading, job.sensor.take_records(), device_lines(job.totals())) == ({}, [], [])


def test_a_gpu_that_was_given_and_never_opened(job):
    job.environment |= SLURM
    job.run(20, gpu(0))
    (found,) = job.findings()
    assert (found.kind, found.text) == ("gpu_idle", "Its GPU did next to no work.")
    assert found.advice.endswith("or ask for none")
    assert gpu_seconds(job.totals()) == (20, 20)


@pytest.mark.parametrize(("listed", "count"), [("GPU-1a,GPU-2b", 2), ("all", 0), ("void", 0)])
def test_the_gpus_of_a_container(job, listed, count):
    job.sources.record.scheduler = "kubernetes"
    job.environment["NVIDIA_VISIBLE_DEVICES"] = listed
    job.run(10, gpu(0), gpu(0, number=1), gpu(0, number=2))
    assert gpu_seconds(job.totals()) == (10 * count, 10 * count)


def test_a_gpu_that_was_opened_and_left_idle(job):
    job.run(20, gpu(0, MAIN), main=1)
    (found,) = job.findings()
    assert found.kind == "gpu_idle"
    assert "ask for" not in found.advice


def test_a_well_fed_gpu_is_no_finding_though_it_starts_late_and_its_driver_spins(job):
    job.environment |= SLURM
    job.run(30, gpu(0), main=1)
    job.run(30, gpu(0, MAIN), main=1)
    job.run(20, gpu(0.95, MAIN), main=1, worker=1)
    job.run(30, gpu(0, MAIN), main=1)
    assert job.findings() == []
    assert gpu_seconds(job.totals()) == pytest.approx((110, 91))


@pytest.mark.parametrize("case", ["MPS", "outside the tree", "no rights", "hung", "MIG"])
def test_use_that_cannot_be_seen_is_not_called_idle(job, case):
    job.environment |= SLURM
    parent = replace(gpu(float("nan")), processes=None)
    gpus = {
        "MPS": [gpu(0.9, STRANGER, number=1), gpu(0)],
        "outside the tree": [gpu(0.9, STRANGER)],
        "no rights": [gpu(0, processes=None)],
        "hung": [],
        "MIG": [parent, gpu(float("nan"), MAIN, number=1, parent=parent)],
    }[case]
    if case == "MPS":
        job.main.stat.name = b"cuda-EvtHandlr"
    job.run(20, *gpus, main=1)
    assert job.reading["job"][0] == 1
    assert (job.findings(), gpu_seconds(job.totals())) == ([], (20, 0))


def test_in_a_container_the_figures_are_said_to_be_the_whole_gpus(job):
    job.open("/dev/nvidia1")
    job.run(10, gpu(0.2, STRANGER), gpu(0.8, STRANGER, number=1))
    line = device_lines(job.totals())[0]
    assert line == "Test (GPU-1): busy 80% of the time. That is with any other program's use."


def test_a_shared_gpu_is_shared_out_and_a_neighbour_is_not_starvation(job):
    processes = {MAIN: ProcessUse(2**30, 0.25), STRANGER: ProcessUse(2**33, 0.75)}
    job.run(20, gpu(1, processes=processes, throttled=1), main=1)
    assert job.reading == {"job": [1, 5, 2**30, 1000]}
    assert job.findings() == []
    assert device_lines(job.totals()) == [
        "Test (GPU-0): busy 25% of the time, at most 1 GiB, slowed by power or heat 100% of the time.",
        "Its share of the energy was about 1.0 kJ in GPUs.",
    ]


@pytest.mark.parametrize(
    ("load", "state", "words"),
    [
        ({"main": 1, "worker": 1}, b"R", "1 worker ran flat out"),
        ({"main": 0.5, "worker": 0.5, "wait": 0.5}, b"R", "its threads waited for a CPU"),
        ({"main": 1}, b"D", "its threads waited for storage"),
        ({"main": 1}, b"S", "the process that drives it kept a CPU busy"),
        ({}, b"S", None),
    ],
)
def test_a_starved_gpu_is_reported_only_with_its_cause(job, load, state, words):
    job.worker.stat.state = state
    job.run(20, gpu(0.3, MAIN), **load)
    expected = [f"Its GPU had nothing to run for 70% of the time, while {words}."] if words else []
    assert [found.text for found in job.findings()] == expected
    assert all(found.cost_seconds == pytest.approx(14, abs=1) for found in job.findings())


def test_threads_far_from_a_starved_gpu(job):
    job.run(20, gpu(0.3, MAIN, local_cpus=frozenset({4, 5, 6, 7})), main=1)
    (found,) = job.findings()
    assert found.advice.endswith("run it on the GPU's own CPUs, 4-7")


def test_a_job_gets_the_part_of_the_energy_that_it_had_of_the_busy_time(job):
    def advance(own_seconds, busy_seconds):
        job.tree.cpu_seconds = own_seconds
        write_tree(job.root, {"proc/stat": f"cpu {busy_seconds * clock.TICKS_PER_SECOND} 0 0 0\n"})
        job.node.new_tick()

    advance(0, 500)
    job.sensor = JobEnergy(job.sources)
    assert (job.sensor.read(), energy_joules(job.totals())) == ({}, None)
    job.now += 2
    advance(2, 508)
    job.node.cpu_watts.put(200)
    assert job.sensor.read() == {"job": [100]}
    job.now += 0.5
    assert energy_joules(job.totals()) == 125
