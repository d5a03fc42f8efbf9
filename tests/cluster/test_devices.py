"""A container with a quota, a GPU and energy under the services; and the examples for such nodes."""

import json
import os
import re
import subprocess
import sys
import urllib.request
from pathlib import Path

import kubernetes_validate
import pytest
import stand_in_gpus
import yaml
from stand_in_gpus import Device, Process, serve
from support import (
    EXAMPLES,
    TRIMTAB,
    build,
    need,
    recorded,
    require,
    trimtab,
    trimtab_json,
    until,
    write_tree,
)

from trimtab.core.records import Energy, JobGpus, NodeTraffic
from trimtab.sensors.catalogue import METRICS

ID = "0123456789abcdef" * 4
RAPL, PORT = "powercap/intel-rapl:0", "infiniband/mlx5_0/ports/1/counters"
# The package draws 100 W, and the port sends 400 MB a second.
METERS = f"""
import os, time
while True:
    for name in ("{RAPL}/energy_uj", "{PORT}/port_xmit_data"):
        with open("draft", "w") as file:
            print(int(1e8 * time.monotonic()), file=file)
        os.rename("draft", "class/" + name)
    time.sleep(0.05)
"""


def test_the_daemon_set_fits_the_schema_of_kubernetes():
    daemon_set = yaml.safe_load((EXAMPLES / "kubernetes/daemonset.yaml").read_text())
    version = kubernetes_validate.utils.latest_version()
    kubernetes_validate.validate(daemon_set, version, strict=True)
    daemon_set["spec"]["template"]["spec"]["hostPid"] = True
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(daemon_set, version, strict=True)


def test_the_dashboard_of_devices_asks_only_for_served_metrics():
    served = {
        "_".join(filter(None, ("trimtab", m.name, m.unit, "total" if m.kind == "counter" else "")))
        for m in METRICS.values()
    }
    panels = json.loads((EXAMPLES / "prometheus/devices.json").read_text())["panels"]
    asked = {name for p in panels for t in p["targets"] for name in re.findall(r"trimtab_\w+", t["expr"])}
    assert len(asked) > 10
    assert asked <= served


@pytest.fixture
def container(spawn):
    """Starts a busy process in a cgroup as Docker makes them, with a quota of half a CPU."""
    v1 = Path("/sys/fs/cgroup/cpu")
    top = (v1 if v1.is_dir() else v1.parent) / f"trimtab{os.getpid()}.slice"
    require(os.geteuid() == 0 and os.access(top.parent, os.W_OK), "root, to make a cgroup as Docker does")
    (group := top / f"docker-{ID}.scope").mkdir(parents=True)
    if not v1.is_dir():
        (top / "cgroup.subtree_control").write_text("+cpu")
    (group / ("cpu.cfs_quota_us" if v1.is_dir() else "cpu.max")).write_text("50000")
    started = []

    def start():
        started.append(spawn(["sh", "-c", f"echo $$ > {group}/cgroup.procs; while :; do :; done"]))
        return started[0]

    yield start
    for process in started:
        if process.poll() is None:
            process.kill()
            process.wait()
    for folder in filter(Path.exists, (group, top)):
        folder.rmdir()


@pytest.mark.alone  # every agent that root runs would find the container
def test_a_container_with_a_gpu_reaches_prometheus_its_report_and_usage(container, spawn, monkeypatch):
    need("unshare", "promtool")
    build(stand_in_gpus.SOURCE, *stand_in_gpus.FLAGS, name="libnvidia-ml.so.1")
    monkeypatch.setenv("NVML_STATE", str(Path("state").absolute()))
    serve([Device()])
    write_tree(Path("class"), {
        f"{RAPL}/name": "package-0", f"{RAPL}/max_energy_range_uj": str(10**18), f"{PORT}/port_rcv_data": "0",
    })  # fmt: skip
    spawn([sys.executable, "-c", METERS])
    until(Path("class", PORT, "port_xmit_data").exists)
    aggregator = spawn([TRIMTAB, "aggregator", "--metrics", ":0"], stderr=subprocess.PIPE)
    url = re.search(r"http://127\.0\.0\.1:\d+/metrics", aggregator.stderr.readline())[0]
    script = f"mount --bind class /sys/class && LD_LIBRARY_PATH=$PWD exec {TRIMTAB} agent"
    spawn(["unshare", "--mount", "sh", "-c", script])

    def scrape():
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as reply:
            return reply.read().decode()

    until(lambda: 'trimtab_gpu_busy_ratio{gpu="GPU-0"' in scrape(), seconds=60, every=0.2)
    job = container()
    serve([Device(percent=25)], [Process(0, job.pid)])
    until(lambda: all(map(recorded, (Energy, JobGpus, NodeTraffic))), seconds=60, every=0.2)
    until(lambda: "trimtab_energy_job_joules_total" in scrape(), every=0.2)
    text = scrape()
    assert f'trimtab_gpu_job_devices{{jobid="m{ID[:12]}"' in text
    assert 'trimtab_infiniband_sent_bytes_total{port="mlx5_0/1"' in text
    checked = subprocess.run(["promtool", "check", "metrics"], input=text, text=True, capture_output=True)
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")
    job.kill()
    job.wait()
    next(Path("/sys/fs/cgroup").glob(f"**/trimtab{os.getpid()}.slice/docker-*")).rmdir()

    def ended():
        return [run for run in trimtab_json("runs") if run["state"] == "finished"]

    until(ended, every=0.3)
    report = trimtab_json("report", ID[:12])
    assert (report["scheduler"], report["efficiency"]["cpus"]) == ("docker", 1)
    assert report["gpus"][0]["busy"] == 0.25
    energy = report["energy"]
    assert 0 < energy["cpu_joules"] <= energy["node_cpu_joules"] < 150 * report["wall_seconds"]
    said = trimtab("report", ID[:12]).stdout
    assert ("in CPUs and" in said, "with all its other programs" in said) == (True, True)
    (usage,) = trimtab_json("usage", "--by", "node")
    assert 0.4 < usage["wasted_gpu_seconds"] / usage["allocated_gpu_seconds"] < 0.76
    assert usage["energy_joules"] == pytest.approx(energy["joules"], abs=0.01)
    assert "GPU-H WASTED" in trimtab("usage").stdout
