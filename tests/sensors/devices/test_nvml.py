"""NVIDIA's GPUs, through the real binding and a stand-in for the driver's library."""

import csv
import io
import json
import os
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest
import stand_in_gpus
from stand_in_gpus import HANGS, LOST, NO_PERMISSION, Device, Process, serve
from support import TRIMTAB, build, python, recorded, reference, trimtab, trimtab_json, until

from trimtab.core.records import JobGpus

MIB = 2**20
# A process of its own, since a library cannot be unloaded from the one that runs the other tests.
READER = """
import json, sys, time
from trimtab.sensors.node import Node
from trimtab.sensors.sampler import Samplers
node, now = Node(), 0.0
samplers = Samplers(node, {})
sampler = samplers.by_name["gpus"]
for line in sys.stdin:
    now += 11
    taken = samplers.poll_and_wait(now, float(line))
    names = [metric.name.removeprefix("gpu_") for metric in sampler.spec.metrics]
    latest = sampler.latest
    rows = zip(latest.rows, latest.totals.tolist()) if latest else ()
    print(json.dumps({
        "rows": {row[4:]: {n: v for n, v in zip(names, values) if v == v} for row, values in rows},
        "watts": {gpu.id: gpu.watts for gpu in node.gpus.get() or ()},
        "processes": {gpu.id: gpu.processes for gpu in node.gpus.get() or ()},
        "why": sampler.why_absent(), "sensors": [samples.sensor for samples in taken],
    }), flush=True)
"""


@pytest.fixture(autouse=True)
def library(monkeypatch, tmp_path):
    build(stand_in_gpus.SOURCE, *stand_in_gpus.FLAGS, name="libnvidia-ml.so.1")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    monkeypatch.setenv("NVML_STATE", str(tmp_path / "state"))


@pytest.fixture
def read(spawn):
    reader = spawn(python(READER), stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def once(seconds=30):
        print(seconds, file=reader.stdin, flush=True)
        return json.loads(reader.stdout.readline())

    return once


def test_energy_is_a_goal_for_tune_and_a_response_of_its_experiment():
    serve([Device(milliwatts=200_000), Device(milliwatts=100_000)])
    options = ["--json", "--goal=energy", "--runs=21", "--factor=pause=0.8,0.1"]
    found = json.loads(trimtab("tune", *options, "sleep", "{pause}").stdout)
    assert (found["goal"], found["argv"]) == ("energy", ["sleep", "0.1"])
    assert 300 * 0.8 <= found["baseline_joules"] > found["joules"] >= 300 * 0.1
    assert found["speedup"] == pytest.approx(found["baseline_joules"] / found["joules"])
    assert trimtab_json("experiment", "report", found["experiment"])["response"] == "energy_joules"


def add_recording(name, devices, processes):
    """What nvidia-smi printed on a real machine, as the library would have given it."""

    def number(element, path, scale=1):
        text = element.findtext(path) or "N/A"
        return -1 if text == "N/A" else round(float(text.split()[0]) * scale)

    def memory(element):
        used, reserved, total = (
            number(element, f"fb_memory_usage/{k}") for k in ("used", "reserved", "total")
        )
        return used, max(reserved, 0), total

    gpu, index = ElementTree.parse(reference(f"devices/nvidia/{name}.xml")).find("gpu"), len(devices)
    power = number(gpu, ".//power_draw", 1000)
    devices.append(Device(-1, name, number(gpu, "utilization/gpu_util"), *memory(gpu), power))
    for instance in gpu.iter("mig_device"):
        devices.append(Device(index, f"MIG-{instance.findtext('gpu_instance_id')}", -1, *memory(instance)))
    for entry in gpu.iter("process_info"):
        graphics = int(entry.findtext("type") == "G")
        processes.append(Process(index, number(entry, "pid"), graphics, number(entry, "used_memory")))


def test_it_gives_what_nvidia_smi_gave_with_and_without_mig(read):
    devices, processes = [], []
    for name in ("tesla-t4", "a10g", "a100-sxm4-v12"):
        add_recording(name, devices, processes)
    serve(devices, processes)
    found = read()
    rows = found["rows"]
    sizes = {gpu: (row["memory_used"] / MIB, row["memory_size"] / MIB) for gpu, row in rows.items()}
    assert (sizes["tesla-t4"], sizes["a10g"]) == ((1032, 15360), (22, 23028))
    assert {gpu: size for gpu, size in sizes.items() if "MIG" in gpu} == {
        f"MIG-{i}": (12, 19968) for i in (3, 4, 5, 6)
    }
    assert [found["watts"][gpu] for gpu in list(rows)[:3]] == pytest.approx([26.78, 25.58, 67.03])
    assert [gpu for gpu, row in rows.items() if "busy" in row] == ["tesla-t4", "a10g"]
    assert rows["tesla-t4"]["busy"] == 0
    assert found["processes"]["tesla-t4"] == {"5762": [1005 * MIB, 0], "675": [22 * MIB, 0]}
    assert list(found["processes"]["a10g"]) == ["725"]


def test_a_gpu_that_is_denied_or_lost_costs_only_its_own_row(read):
    serve([Device(error=NO_PERMISSION), Device(percent=50, throttling=4), Device(throttling=1, total_mib=-1)])
    rows = read()["rows"]
    assert {gpu: row["throttled"] for gpu, row in rows.items()} == {"GPU-1": 1, "GPU-2": 0}
    assert "memory_used" not in rows["GPU-2"]
    serve([Device(error=NO_PERMISSION), Device(error=LOST), Device(percent=7)])
    found = read()
    assert {gpu: row["busy"] for gpu, row in found["rows"].items()} == {"GPU-2": 0.07}
    assert "lost" in found["why"]


def test_a_library_with_no_driver_is_no_failure_of_a_run_and_doctor_says_why():
    serve([], init_error=9)
    said = subprocess.run([TRIMTAB, "run", "sleep", "1.5"], capture_output=True, text=True).stderr
    assert "took" in said
    assert "gpu" not in said.lower()
    assert "Driver Not Loaded" in subprocess.run([TRIMTAB, "doctor"], capture_output=True, text=True).stdout


def test_a_call_that_hangs_stops_no_other_sensor(read):
    serve([Device(percent=10)])
    assert read()["rows"]
    serve([Device(error=HANGS)])
    for _ in range(2):
        found = read(0.05)
        assert "cpus" in found["sensors"]
    assert (found["rows"], "has not returned" in found["why"]) == ({}, True)
    serve([Device(percent=20)])
    assert until(lambda: read()["rows"])["GPU-0"]["busy"] in (0.2, 0)


def test_a_job_that_uses_one_of_its_two_gpus(spawn):
    serve([Device(), Device(), Device(percent=100)])
    variables = {"SLURM_JOB_ID": "7", "SLURM_GPUS_ON_NODE": "2"}
    script = "echo $$; read line"
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    job = spawn([TRIMTAB, "run", "sh", "-c", script], env=os.environ | variables, **pipes)
    pid = int(job.stdout.readline())
    serve(
        [Device(percent=90, milliwatts=200_000), Device(), Device(percent=100)],
        [Process(0, pid, mib=2048), Process(2, 1)],
    )
    until(lambda: any(record.seconds > 5.5 for record in recorded(JobGpus)), seconds=60, every=0.3)
    said = job.communicate("\n")[1]
    assert "1 of its 2 GPUs did next to no work." in said
    assert "Stand-in GPU (GPU-0): busy 90% of the time, at most 2 GiB of 16 GiB." in said
    assert "fewer CPUs" not in said
    report = trimtab_json("report", "last")
    assert [finding["kind"] for finding in report["findings"] if "gpu" in finding["kind"]] == ["gpu_idle"]
    assert "unused_cpus" not in [finding["kind"] for finding in report["findings"]]
    (gpu,) = report["gpus"]
    assert 100 * gpu["seconds"] <= report["energy"]["gpu_joules"] <= 210 * gpu["seconds"]
    rows = csv.DictReader(io.StringIO(trimtab("export", "last", "--scope", "gpu").stdout))
    assert {row["task"]: round(float(row["gpu_busy"]), 1) for row in rows} == {
        "gpu:GPU-0": 0.9, "gpu:GPU-1": 0, "gpu:GPU-2": 1,
    }  # fmt: skip
    trimtab("report", "last", "--html", "page.html")
    assert "Stand-in GPU" in Path("page.html").read_text()
