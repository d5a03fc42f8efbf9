import pytest

from trimtab.sensors.remote_memory import parse_numa_maps, remote_share

MAPS = b"""\
55d0c8a00000 default file=/usr/bin/app mapped=90 mapmax=2 N0=90 kernelpagesize_kB=4
55d0c9e31000 default heap anon=30 dirty=30 active=0 N0=10 N1=20 kernelpagesize_kB=4
7f2a40000000 bind:1 file=/anon_hugepage\\040(deleted) huge anon=2 dirty=2 N1=2 kernelpagesize_kB=2048
7f2a80000000 interleave:0-1 anon=500 dirty=500 N0=250 N1=250 kernelpagesize_kB=4
7ffc1c5d9000 default
"""


def test_only_private_memory_counts_and_none_that_is_interleaved():
    assert parse_numa_maps(MAPS) == {0: 40, 1: 80 + 4096}


@pytest.mark.parametrize(
    ("memory", "threads", "share"),
    [
        ({0: 9}, {0: 4}, 0),
        ({1: 9}, {0: 4}, 1),
        ({0: 9}, {0: 4, 1: 4}, 0.5),  # one thread wrote it all first
        ({0: 9}, dict.fromkeys(range(8), 1), 7 / 8),
        ({0: 3, 1: 1}, {0: 6, 1: 2}, 0),
    ],
)
def test_the_remote_share(memory, threads, share):
    assert remote_share(memory, threads) == pytest.approx(share)
