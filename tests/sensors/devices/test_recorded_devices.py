"""The sensors of devices, on files recorded from real machines and on files laid out as the kernel does."""

import json
import math
import shutil

import pytest
from support import reference, write_tree

from trimtab.core import clock
from trimtab.sensors.devices.drm import DrmClients, parse_drm_fdinfo
from trimtab.sensors.devices.energy import NodeEnergy
from trimtab.sensors.devices.gpus import Gpus
from trimtab.sensors.devices.infiniband import Infiniband
from trimtab.sensors.devices.lustre import Lustre, is_on_lustre
from trimtab.sensors.devices.nfs import Nfs, NfsCalls
from trimtab.sensors.devices.traffic import TrafficMeter
from trimtab.sensors.node import Node
from trimtab.sensors.sampler import Samplers

DEVICES = (Gpus, NodeEnergy, Infiniband, Nfs, NfsCalls, Lustre)


def rows(kind, root):
    sensor = kind(Node(root))
    assert sensor.present()
    names = [metric.name.partition("_")[2] or metric.name for metric in kind.spec.metrics]
    return {
        row.partition(":")[2]: {n: v for n, v in zip(names, values, strict=True) if not math.isnan(v)}
        for row, values in sensor.read().items()
    }


def text(name):
    return reference(f"devices/{name}").read_text()


def test_a_node_with_none_of_them_has_no_rows(tmp_path):
    samplers = Samplers(Node(tmp_path), {})
    samplers.poll(1.0)
    for kind in DEVICES[1:]:
        sampler = samplers.by_name[kind.spec.name]
        assert (sampler.pending, sampler.latest, sampler.failure) == (None, None, None)


def test_rapl_without_the_zones_that_lie_inside_others():
    assert rows(NodeEnergy, reference("devices/root")) == {
        "package-0": {"energy": 240422.366267},
        "package-10": {"energy": 240422.366267},
    }


def test_energy_counts_on_past_a_wrap_and_only_packages_and_memory_add_up(tmp_path, monkeypatch):
    shutil.copytree(reference("devices/root/sys/class/powercap"), tmp_path / "sys/class/powercap")
    shutil.rmtree(tmp_path / "sys/class/powercap/intel-rapl:a")
    for zone, name in (
        ("intel-rapl:0:1", "dram"),
        ("intel-rapl:1", "psys"),
        ("intel-rapl-mmio:0", "package-0"),
    ):
        write_tree(tmp_path / "sys/class/powercap" / zone, {"name": name, "energy_uj": "0"})
    sensor = NodeEnergy(node := Node(tmp_path))
    assert sensor.present()
    monkeypatch.setattr(clock, "now", lambda: 0.0)
    sensor.read()
    assert node.cpu_watts.get() is None
    for zone, joules in (("0", 1000), ("0:1", 500), ("1", 90000)):
        write_tree(tmp_path, {f"sys/class/powercap/intel-rapl:{zone}/energy_uj": f"{joules}000000\n"})
    monkeypatch.setattr(clock, "now", lambda: 100.0)
    assert sensor.read() == {
        "zone:package-0": [pytest.approx(262143.32885 + 1000)], "zone:package-0/dram": [500],
        "zone:psys": [90000],
    }  # fmt: skip
    assert node.cpu_watts.get() == pytest.approx((262143.32885 - 240422.366267 + 1500) / 100)


def test_hwmon_meters_go_by_their_devices(tmp_path, monkeypatch):
    write_tree(tmp_path, {
        "sys/class/hwmon/hwmon3/name": "amd_energy", "sys/devices/amd_energy.0/uevent": "",
        "sys/class/hwmon/hwmon3/energy1_input": "1000000", "sys/class/hwmon/hwmon3/energy1_label": "Ecore000",
        "sys/class/hwmon/hwmon3/energy2_input": "5000000", "sys/class/hwmon/hwmon3/energy2_label": "Esocket0",
        "sys/class/hwmon/hwmon4/name": "power_meter", "sys/devices/ACPI000D:00/power1_average": "300000000",
        "sys/class/hwmon/hwmon5/name": "xe", "sys/class/hwmon/hwmon5/energy1_input": "1",
    })  # fmt: skip
    (tmp_path / "sys/class/hwmon/hwmon3/device").symlink_to(tmp_path / "sys/devices/amd_energy.0")
    (tmp_path / "sys/class/hwmon/hwmon4/device").symlink_to(tmp_path / "sys/devices/ACPI000D:00")
    sensor = NodeEnergy(node := Node(tmp_path))
    assert sensor.present()
    monkeypatch.setattr(clock, "now", lambda: 0.0)
    sensor.read()
    write_tree(tmp_path, {"sys/class/hwmon/hwmon3/energy2_input": "205000000"})
    monkeypatch.setattr(clock, "now", lambda: 2.0)
    assert sensor.read() == {"zone:amd_energy.0/Esocket0": [205], "zone:ACPI000D:00/power": [600]}
    assert node.cpu_watts.get() == 100


def test_a_card_that_reports_nothing_has_no_row():
    found = rows(Gpus, reference("devices/root"))
    assert {gpu: row for gpu, row in found.items() if not gpu.startswith(("GPU", "MIG"))} == {
        "0000:09:00.0": {"busy": 0.04, "memory_used": 1_490_378_752, "memory_size": 8_573_157_376}
    }


def test_an_amd_card_with_its_processes_as_rocm_smi_saw_it(tmp_path):
    smi = json.loads(text("amd/mi100_rocm602.json"))["card0"]
    write_tree(tmp_path / "sys/class/drm/card1/device", {
        "uevent": "DRIVER=amdgpu\nPCI_ID=1002:738C\nPCI_SLOT_NAME=0001:c3:00.0\n",
        "gpu_busy_percent": smi["GPU use (%)"], "mem_info_vram_used": smi["VRAM Total Used Memory (B)"],
        "mem_info_vram_total": smi["VRAM Total Memory (B)"], "hwmon/hwmon7/freq1_input": "300000000",
        "hwmon/hwmon7/power1_input": f"{float(smi['Average Graphics Package Power (W)']) * 1e6:.0f}",
    })  # fmt: skip
    write_tree(tmp_path / "sys/class/kfd/kfd", {
        "topology/nodes/0/gpu_id": "0", "topology/nodes/1/gpu_id": "4242",
        "topology/nodes/1/properties": f"simd_count 480\nlocation_id {0xC300}\ndomain 1\n",
        "proc/10/vram_4242": "4096", "proc/11/vram_4242": "0",
    })  # fmt: skip
    write_tree(tmp_path / "sys/bus/pci/devices/0001:c3:00.0", {"numa_node": "1", "local_cpulist": "2-3\n"})
    sensor = Gpus(node := Node(tmp_path))
    assert sensor.present()
    sensor.read()
    gpu = node.gpus.get()[-1]
    assert (gpu.watts, gpu.memory_bytes, gpu.memory_size_bytes) == (36, 6_750_208, 34_342_961_152)
    assert (gpu.clock_hertz, gpu.local_cpus) == (3e8, {2, 3})
    assert {pid: use.memory_bytes for pid, use in gpu.processes.items()} == {10: 4096}


def test_the_fdinfo_of_xe():
    client = parse_drm_fdinfo(text("intel/xe-fdinfo").encode())
    assert (client.id, client.resident_bytes) == (3, 23992 * 1024)
    assert client.engines[b"rcs"] == (28_257_900, 7_655_183_225, 1)
    assert client.engines[b"ccs"].capacity == 4
    assert parse_drm_fdinfo(b"pos:\t0\n") is None


@pytest.mark.parametrize(
    "counters",
    [
        "drm-driver:\ti915\ndrm-engine-compute:\t{work}000000000 ns\ndrm-engine-capacity-compute:\t4\n",
        "drm-driver:\txe\ndrm-cycles-ccs:\t{work}\ndrm-total-cycles-ccs:\t{now}\ndrm-engine-capacity-ccs:\t4\n",
    ],
)
def test_an_intel_client_counts_once_and_may_step_back(tmp_path, counters):
    clients, shares = DrmClients(), []
    for now, work in ((10, 100), (20, 120), (30, 110), (40, 130)):
        info = "drm-pdev:\t0000:03:00.0\ndrm-client-id:\t3\n" + counters.format(now=now, work=work)
        write_tree(tmp_path, {"5": info, "6": info})
        shares.append(clients.read([f"{tmp_path}/5", f"{tmp_path}/6"], 10)["0000:03:00.0"].busy)
    assert shares == pytest.approx([math.nan, 0.5, 0, 0.25], nan_ok=True)


def test_infiniband_counts_words_of_four_bytes():
    found = rows(Infiniband, reference("devices/root"))
    assert {port: (row["received"], row["sent"]) for port, row in found.items()} == {
        "hfi1_0/1": (1_380_366_808_104, 1_094_233_306_172),
        "mlx4_0/1": (8_884_894_436, 106_036_453_180),
        "mlx4_0/2": (9_841_747_136, 106_161_427_560),
        "mlx5_0/1": (72_505_381_512, 11_523_046_035_392),
    }


def test_nfs(tmp_path):
    write_tree(tmp_path, {
        "proc/net/rpc/nfs": text("nfs/rpc-nfs"), "proc/self/mountstats": text("nfs/mountstats-duplicates"),
    })  # fmt: skip
    assert rows(NfsCalls, tmp_path) == {"": {"calls": 1_218_785_755, "retransmissions": 374_636}}
    (row,) = rows(Nfs, tmp_path).values()
    assert [row[key] for key in ("read", "received", "reads", "read_time")] == [
        1_207_640_230, 1_210_214_218, 1298, 79.386,
    ]  # fmt: skip
    write_tree(tmp_path, {"proc/self/mountstats": text("nfs/mountstats-v3-v4")})
    found = rows(Nfs, tmp_path)
    assert list(found) == ["/A", "/B", "/C", "/D"]
    assert (found["/A"]["read"], found["/A"]["received"]) == (
        204_440_464_584 + 783_170_354_688,
        1_134_399_088_816,
    )
    mountinfo = "1 0 0:50 / /A rw - nfs a rw\n2 0 0:50 /sub /B rw - nfs b rw\n3 0 0:51 / /C rw - nfs c rw\n"
    write_tree(tmp_path, {"proc/self/mountinfo": mountinfo})
    assert list(rows(Nfs, tmp_path)) == ["/A", "/C", "/D"]


def test_lustre_in_proc_and_in_debugfs(tmp_path):
    llite = text("lustre/lctl-client-2.14").partition("llite.")[2]
    write_tree(tmp_path, {
        "proc/fs/lustre/llite/old-ff01/stats": text("lustre/llite-stats-2017"),
        "sys/fs/lustre/llite/new-ff02/uuid": "", "sys/fs/lustre/llite/denied-ff03/uuid": "",
        "sys/kernel/debug/lustre/llite/new-ff02/stats": llite,
    })  # fmt: skip
    new, old = rows(Lustre, tmp_path).values()
    assert [old.get(key) for key in ("reads", "read", "writes", "written", "opens", "open_time")] == [
        1, 4_194_304, 89_467_810, 93_813_797_294_080, 136, None,
    ]  # fmt: skip
    assert (new["opens"], new["open_time"], new["read"]) == (35_955_554, 3393.651645, 0)


def test_a_file_is_on_the_file_system_of_its_nearest_mount(tmp_path):
    mounts = (
        "/dev/sda1 / ext4 rw 0 0\nmds@o2ib:/fs /my\\040work lustre rw 0 0\nnone /my\\040work/t tmpfs rw 0 0\n"
    )
    write_tree(tmp_path, {"proc/self/mounts": mounts})
    paths = ("/my work/a/b", "/my work/t/b", "/my works/b")
    assert [is_on_lustre(path, tmp_path) for path in paths] == [True, False, False]


def test_a_job_gets_only_the_traffic_of_its_own_time(tmp_path):
    samplers = Samplers(Node(tmp_path), {})
    meter = TrafficMeter(samplers.by_name)
    for now, words in enumerate((1000, 1500, 10, 30), 1):  # the counter is reset on the way
        write_tree(tmp_path, {"sys/class/infiniband/mlx5_0/ports/1/counters/port_xmit_data": str(words)})
        samplers.poll_and_wait(now)
        meter.update()
    assert meter.record.bytes == {"infiniband_sent": 4 * 520}
