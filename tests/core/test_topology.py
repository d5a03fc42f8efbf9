import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import refusal, trimtab, trimtab_json, unpack

from trimtab.core.cpulist import format_cpulist, parse_cpulist, parse_cpumap
from trimtab.core.errors import UserError

MACHINES = [
    "xeon-6230-2s-interleaved", "xeon-4108-2s", "epyc-7451-2s", "power9-2s-gpu-nodes", "kunpeng-arm-2s",
    "i7-1370p-hybrid", "xeon-e5-2680v3-offline",
]  # fmt: skip


@pytest.mark.parametrize("name", MACHINES)
def test_matches_hwloc(name, tmp_path):
    expected = unpack("topology", name, tmp_path)
    del expected["lscpu_agrees"]
    assert trimtab_json("topology", "--sysroot", tmp_path) == expected


def test_the_table_names_the_kinds_of_a_hybrid(tmp_path):
    unpack("topology", "i7-1370p-hybrid", tmp_path)
    lines = trimtab("topology", "--sysroot", tmp_path).stdout.splitlines()
    assert lines[0] == "20 CPUs, 14 cores, 1 socket, 1 NUMA node, 1 L3 cache"
    assert lines[1].endswith("12-19; 0-11")


def test_a_folder_with_no_sysfs_is_refused(tmp_path):
    assert "lists no CPUs" in refusal("topology", "--sysroot", tmp_path)


@given(st.frozensets(st.integers(0, 300)))
def test_cpu_lists_round_trip(cpus):
    assert parse_cpulist(format_cpulist(cpus)) == cpus


def test_notations():
    assert parse_cpulist("0-6:2, 9\n") == {0, 2, 4, 6, 9}
    assert parse_cpumap("00000001,00000006\n") == {1, 2, 32}


@pytest.mark.parametrize("text", ["3-1", "a", "-1", "0-99999999", "1-", "0-4:0"])
def test_bad_cpu_lists(text):
    with pytest.raises(UserError, match="not a CPU list"):
        parse_cpulist(text)
