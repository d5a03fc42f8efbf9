import json
import math
import re

import pytest
from support import reference, write_tree

from trimtab.core.cgroups import locate, parse_pid_cgroup
from trimtab.sensors.catalogue import SENSORS
from trimtab.sensors.cgroup import Cgroup

V2_MOUNT = "30 1 0:26 / /cg rw - cgroup2 cgroup2 rw\n"
V2 = {
    "proc/7/cgroup": "0::/job/task\n",
    "proc/self/mountinfo": V2_MOUNT,
    "cg/job/cpu.max": "150000 100000\n",
    "cg/job/cpu.stat": "usage_usec 9\nnr_periods 40\nnr_throttled 10\nthrottled_usec 500000\n",
    "cg/job/memory.max": "1000\n",
    "cg/job/cpuset.cpus.effective": "2-3\n",
    "cg/job/task/cpu.max": "max 100000\n",
    "cg/job/task/cpu.stat": "usage_usec 2000000\nnr_periods 0\nnr_throttled 0\nthrottled_usec 0\n",
    "cg/job/task/memory.max": "max\n",
    "cg/job/task/memory.current": "700\n",
    "cg/job/task/memory.stat": "anon 400\nfile 250\nshmem 50\n",
}
V1 = {
    "proc/7/cgroup": "4:memory:/job\n3:cpu,cpuacct:/job\n2:cpuset:/job\n0::/\n",
    "proc/self/mountinfo": V2_MOUNT
    + "31 1 0:27 / /cpu rw - cgroup cgroup rw,cpu,cpuacct\n"
    + "32 1 0:28 /job /my\\040memory rw shared:5 - cgroup cgroup rw,memory\n"
    + "33 1 0:29 / /set rw - cgroup cgroup rw,cpuset\n",
    "cpu/cpu.cfs_quota_us": "-1\n",
    "cpu/job/cpu.cfs_quota_us": "75000\n",
    "cpu/job/cpu.cfs_period_us": "50000\n",
    "cpu/job/cpu.stat": "nr_periods 40\nnr_throttled 10\nthrottled_time 500000000\n",
    "cpu/job/cpuacct.usage": "2000000000\n",
    "my memory/memory.usage_in_bytes": "700\n",
    "my memory/memory.stat": "hierarchical_memory_limit 1000\n"
    + "total_rss 400\ntotal_cache 250\ntotal_shmem 50\n",
    "set/job/cpuset.effective_cpus": "2-3\n",
}


def read(root):
    names = [metric.name.removeprefix("cgroup_") for metric in SENSORS["cgroup"].metrics]
    row = Cgroup(7, root).totals()["job"]
    return {name: value for name, value in zip(names, row, strict=True) if not math.isnan(value)}


@pytest.mark.parametrize("files", [V1, V2], ids=["v1", "v2"])
def test_both_versions_read_alike(files, tmp_path):
    write_tree(tmp_path, files)
    assert read(tmp_path) == {
        "cpu": 2, "quota": 1.5, "periods": 40, "throttled_periods": 10, "throttled": 0.5,
        "memory": 700, "memory_limit": 1000, "anonymous": 400, "shared": 50, "cache": 200,
    }  # fmt: skip
    assert Cgroup(7, tmp_path).cpuset() == {2, 3}


def test_no_limit_is_missing_not_zero(tmp_path):
    write_tree(tmp_path, V2 | {"cg/job/cpu.max": "max 100000\n", "cg/job/memory.max": "max\n"})
    assert not {"quota", "throttled", "memory_limit"} & read(tmp_path).keys()


def test_a_cgroup_outside_the_namespace_is_not_guessed():
    assert locate(b"0::/../other\n", V2_MOUNT.encode()) == {}


def test_slurms_cgroups_parse():
    cases = json.loads(reference("procfs/slurm-cgroups.json").read_text())
    for case in cases:
        if case["kind"] == "file" and case["job_id"]:
            paths = parse_pid_cgroup(case["content"].encode()).values()
            assert any(f"/job_{case['job_id']}" in path for path in paths), case["source"]


def test_a_process_that_is_exiting_does_not_lead_to_the_root_cgroup(tmp_path):
    write_tree(tmp_path, V1)
    cgroup, membership = Cgroup(7, tmp_path), tmp_path / "proc/7/cgroup"
    before = cgroup.totals()["job"][:7]
    membership.write_text(re.sub(r":/.*", ":/", membership.read_text()))
    assert cgroup.totals()["job"][:7] == before
