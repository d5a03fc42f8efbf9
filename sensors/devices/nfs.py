"""The node's NFS mounts. The kernel counts for a mount, and not for a process."""

import re
from typing import NamedTuple

from ...core.metric import GIB, describe
from ...core.scopes import NODE, Scope
from ...core.text import decode
from ..base import NodeSensor, Reading
from ..files import read_once

_RPC_FILE = "proc/net/rpc/nfs"
_MOUNT = re.compile(rb"(\S+) mounted on (\S+) with fstype nfs4? ")
NFS_MOUNT = Scope("nfs", of_job=False, prometheus_label="mount", for_rules="max")


class NfsMount(NamedTuple):
    """One entry of mountstats."""

    export: bytes
    point: bytes
    counters: list[float]
    """As the sensor's metrics."""


def parse_mountstats(data: bytes) -> list[NfsMount]:
    mounts = []
    for entry in re.split(rb"(?m)^device ", data):
        if (head := _MOUNT.match(entry)) and (size := _numbers(entry, b"bytes")):
            buffered_read, buffered_written, direct_read, direct_written, received, sent = size[:6]
            # Each operation has its calls first, and its round trips seventh, in milliseconds.
            read, write = (_numbers(entry, name) or [0] * 7 for name in (b"READ", b"WRITE"))
            counters = [
                buffered_read + direct_read, buffered_written + direct_written, received, sent,
                read[0], write[0], read[6] / 1000, write[6] / 1000,
            ]  # fmt: skip
            mounts.append(NfsMount(head[1], head[2], counters))
    return mounts


def _numbers(entry: bytes, key: bytes) -> list[int]:
    found = re.search(rb"\s" + key + rb":([ \t\d]+)", entry)
    return list(map(int, found[1].split())) if found else []


class Nfs(NodeSensor):
    """Each file system once, under its first mount point: bind mounts repeat the same counters."""

    spec = describe("nfs", NFS_MOUNT, "steady",
        ("nfs_read", "counter", "bytes", GIB, "Data that the whole node's programs read, cached or not"),
        ("nfs_written", "counter", "bytes", GIB, "Data that they wrote"),
        ("nfs_received", "counter", "bytes", GIB, "Data read from the server"),
        ("nfs_sent", "counter", "bytes", GIB, "Data written to the server"),
        ("nfs_reads", "counter", "", 1e4, "READ requests"),
        ("nfs_writes", "counter", "", 1e4, "WRITE requests"),
        ("nfs_read_time", "counter", "seconds", 1, "Round trips of the READ requests"),
        ("nfs_write_time", "counter", "seconds", 1, "Round trips of the WRITE requests"),
        may_block=True,
    )  # fmt: skip

    def present(self) -> bool:
        return (self.node.root / _RPC_FILE).exists()

    def read(self) -> Reading:
        mounts = parse_mountstats(read_once(f"{self.node.root}/proc/self/mountstats") or b"")
        mountinfo = (read_once(f"{self.node.root}/proc/self/mountinfo") if mounts else None) or b""
        superblocks = {fields[4]: fields[2] for fields in map(bytes.split, mountinfo.splitlines())}
        first: dict[bytes, NfsMount] = {}
        for mount in mounts:
            first.setdefault(superblocks.get(mount.point, mount.export), mount)
        return {f"nfs:{decode(mount.point)}": mount.counters for mount in first.values()}


class NfsCalls(NodeSensor):
    """The NFS client's remote calls, over all mounts."""

    spec = describe("nfs_calls", NODE, "steady",
        ("nfs_calls", "counter", "", 1e4, "Calls of every kind to NFS servers, by the whole node"),
        ("nfs_retransmissions", "counter", "", 100, "Calls that were sent again for want of an answer"),
    )  # fmt: skip

    def present(self) -> bool:
        return (self.node.root / _RPC_FILE).exists()

    def read(self) -> Reading:
        found = re.search(rb"(?m)^rpc ([1-9]\d*) (\d+)", self.node.files.read(_RPC_FILE) or b"")
        return {"node": [int(found[1]), int(found[2])]} if found else {}
