import os

import pytest
from support import unpack

from trimtab.core.identity import parse_pid_stat
from trimtab.sensors import procfs
from trimtab.sensors.files import read_to_end


def read_process(folder):
    stat = parse_pid_stat((folder / "stat").read_bytes())
    found = {
        "comm": os.fsdecode(stat.name), "state": stat.state.decode(), "ppid": stat.ppid,
        "utime": stat.user_ticks, "stime": stat.system_ticks, "starttime": stat.start_ticks,
        "processor": stat.cpu, "threads": stat.threads,
    }  # fmt: skip
    if (folder / "status").exists():
        keys = (b"voluntary_ctxt_switches", b"nonvoluntary_ctxt_switches")
        counts = procfs.parse_pid_status((folder / "status").read_bytes(), keys)
        found |= dict(zip(map(bytes.decode, keys), counts, strict=True))
    if (folder / "io").exists():
        rchar, wchar, _, _, read, written = procfs.parse_pid_io((folder / "io").read_bytes())
        found["io"] = {"rchar": rchar, "wchar": wchar, "read_bytes": read, "write_bytes": written}
    return found


def read_snapshot(proc, expected):
    def parsed(name, parse):
        return parse((proc / name).read_bytes()) if (proc / name).exists() else {}

    stat = parsed("stat", procfs.parse_stat)
    ticks = {"cpu": stat.total} | {f"cpu{cpu}": row for cpu, row in stat.cpus.items()}
    found = {
        "cpu_ticks": ticks,
        "cpu_count": len(stat.cpus),
        "ctxt": stat.counters[b"ctxt"],
        "btime": stat.counters[b"btime"],
        "meminfo_bytes": parsed("meminfo", procfs.parse_meminfo),
        "loadavg": parsed("loadavg", lambda data: procfs.parse_loadavg(data)[0]),
        "vmstat": parsed("vmstat", procfs.parse_vmstat),
        "disks": parsed("diskstats", procfs.parse_diskstats),
        "net": parsed("net/dev", procfs.parse_net_dev),
        "pressure": {path.name: procfs.parse_pressure(path.read_bytes()) for path in proc.glob("pressure/*")},
        "pids": {pid: read_process(proc / pid) for pid in expected.get("pids", ())},
    }
    for pid, process in expected.get("pids", {}).items():
        if "schedstat" in process:
            values = parsed(f"{pid}/schedstat", procfs.parse_pid_schedstat)
            found["pids"][pid]["schedstat"] = dict(
                zip(("run_ns", "wait_ns", "timeslices"), values, strict=True)
            )
    return found


def selection(found, expected):
    """What was found, cut to the keys that the reference has."""
    if not isinstance(expected, dict):
        return found
    named = {os.fsdecode(k): v for k, v in (found if isinstance(found, dict) else found._asdict()).items()}
    return {key: selection(named[key], value) for key, value in expected.items()}


@pytest.mark.parametrize("name", ["prometheus-procfs", "node-exporter", "kunpeng-128cpu", "vm-odd-names"])
def test_matches_the_reference(name, tmp_path):
    expected = unpack("procfs", name, tmp_path)
    assert selection(read_snapshot(tmp_path / "proc", expected), expected) == expected


@pytest.mark.parametrize("name", [b"a) R 7 (b", b"two\nlines", b"cut \xe2\x82", b"", b")))"])
def test_any_name(name):
    stat = parse_pid_stat(b"5 (" + name + b") S 4 " + b" ".join(b"%d" % i for i in range(5, 53)))
    assert (stat.name, stat.state, stat.ppid, stat.user_ticks, stat.cpu) == (name, b"S", 4, 14, 39)


def test_guest_time_is_not_counted_twice():
    assert procfs.parse_stat(b"cpu 10 5 1 100 0 0 0 0 7 3\n").total.busy == 16


def test_a_short_read_is_not_the_end(monkeypatch):
    data = bytes(range(250)) * 40
    monkeypatch.setattr(os, "pread", lambda _, size, offset: data[offset : offset + 4000])
    assert read_to_end(0) == data
