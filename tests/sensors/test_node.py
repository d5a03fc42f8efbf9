import math

import numpy as np
import psutil
import pytest
from support import unpack, write_tree

from trimtab.core.settings import SensorSettings
from trimtab.sensors.catalogue import METRICS, SENSORS
from trimtab.sensors.node import Node
from trimtab.sensors.sampler import Samplers


def readings(node, now=1.0):
    return {
        (row, metric.name): value
        for samples in Samplers(node, {}).poll_and_wait(now)
        for row, totals in zip(samples.rows, samples.totals, strict=True)
        for metric, value in zip(SENSORS[samples.sensor].metrics, totals, strict=True)
    }


def by_psutil():
    times, stats, lo = (
        psutil.cpu_times(percpu=True)[0],
        psutil.cpu_stats(),
        psutil.net_io_counters(True)["lo"],
    )
    return {
        ("cpu:0", "cpu_user"): times.user + times.nice,
        ("cpu:0", "cpu_system"): times.system,
        ("node", "node_context_switches"): stats.ctx_switches,
        ("node", "node_interrupts"): stats.interrupts,
        ("node", "node_soft_interrupts"): stats.soft_interrupts,
        ("node", "node_memory_size"): psutil.virtual_memory().total,
        ("interface:lo", "network_sent"): lo.bytes_sent,
    } | {(f"disk:{name}", "disk_read"): io.read_bytes for name, io in psutil.disk_io_counters(True).items()}


def test_agrees_with_psutil():
    before, ours, after = by_psutil(), readings(Node()), by_psutil()
    compared = [key for key in before if key in ours or not key[0].startswith("disk:")]
    for key in compared:
        assert before[key] - 1e-6 <= ours[key] <= after[key] + 1e-6, key
    assert ours["node", "node_memory_available"] == pytest.approx(psutil.virtual_memory().available, rel=0.1)


def test_the_catalogue_is_whole():
    assert len(METRICS) == sum(len(sensor.metrics) for sensor in SENSORS.values()) >= 50


def test_frequency_and_numa(tmp_path):
    write_tree(tmp_path, {
        "proc/stat": "cpu 1 0 1 1\ncpu0 1 0 1 1\n",
        "sys/devices/system/cpu/cpu0/cpufreq/scaling_cur_freq": "2400000\n",
        "sys/devices/system/node/node8/meminfo": "Node 8 MemTotal:  64 kB\nNode 8 MemFree:   2 kB\n",
        "sys/devices/system/node/node8/numastat": "numa_miss 3\nlocal_node 5\nother_node 7\n",
    })  # fmt: skip
    found = readings(Node(tmp_path))
    assert found["cpu:0", "cpu_frequency"] == 2.4e9
    assert [found["numa:8", metric.name] for metric in SENSORS["numa"].metrics] == [2048, 5, 7, 3]


def test_a_failed_source_costs_only_its_own_metrics(tmp_path):
    unpack("procfs", "kunpeng-128cpu", tmp_path)
    (tmp_path / "proc/vmstat").write_text("garbage")
    found = readings(Node(tmp_path))
    assert found["cpu:127", "cpu_idle"] > 0
    assert math.isnan(found["node", "node_cpu_stall"])  # absent is not zero
    assert ("node", "node_faults") not in found


def test_each_sensor_keeps_its_own_interval_and_switch():
    samplers = Samplers(Node(), {"load": SensorSettings(interval=3)})
    samplers.set_tick(0.5)

    def polled(start, end):
        return [samples.sensor for now in np.arange(start, end, 0.5) for samples in samplers.poll(now)]

    taken = polled(30, 36)
    assert [taken.count(name) for name in ("kernel", "memory", "load")] == [12, 6, 2]
    samplers.configure("kernel", SensorSettings(enabled=False))
    assert "kernel" not in polled(36, 40)
    samplers.configure("kernel", SensorSettings())
    assert polled(40, 41).count("kernel") == 2
