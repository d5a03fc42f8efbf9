"""The node's Lustre mounts. A client counts for a mount; only the servers count for a job."""

import os
import re
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from ...core.metric import GIB, describe
from ...core.scopes import Scope
from ..base import NodeSensor, Reading
from ..files import read_once

# Every client lists its mounts in one of these.
_MOUNTS = ("sys/fs/lustre/llite", "proc/fs/lustre/llite")
_STATS = ("sys/kernel/debug/lustre/llite", "proc/fs/lustre/llite")
_ROW = re.compile(rb"(?m)^(\w+) +(\d+) samples \[(\w+)\](?: \d+ \d+ (\d+))?")
_METADATA = (
    b"getattr",
    b"setattr",
    b"mknod",
    b"create",
    b"mkdir",
    b"rmdir",
    b"unlink",
    b"rename",
    b"readdir",
)
LUSTRE_MOUNT = Scope("lustre", of_job=False, prometheus_label="mount", for_rules="max")


class Operation(NamedTuple):
    """One row of a stats file."""

    calls: int = 0
    unit: bytes = b""
    total: int = 0


def parse_llite_stats(data: bytes) -> dict[bytes, Operation]:
    """An operation has no row until it has been used."""
    rows = _ROW.findall(data)
    return {name: Operation(int(calls), unit, int(total or 0)) for name, calls, unit, total in rows}


@lru_cache(256)
def is_on_lustre(path: str, root: Path = Path("/")) -> bool:
    """By the table of mounts, since asking the file system could block."""
    lines = os.fsdecode(read_once(f"{root}/proc/self/mounts") or b"").splitlines()
    kinds = {fields[1].replace("\\040", " "): fields[2] for fields in map(str.split, lines)}
    return next((kinds[str(folder)] for folder in Path(path).parents if str(folder) in kinds), "") == "lustre"


class Lustre(NodeSensor):
    """Recent clients keep their counters in debugfs, which only root may enter."""

    spec = describe("lustre", LUSTRE_MOUNT, "steady",
        ("lustre_read", "counter", "bytes", GIB, "Data that the whole node's programs read"),
        ("lustre_written", "counter", "bytes", GIB, "Data that they wrote"),
        ("lustre_reads", "counter", "", 1e4, "Calls that read"),
        ("lustre_writes", "counter", "", 1e4, "Calls that write"),
        ("lustre_opens", "counter", "", 1e4, "Files opened"),
        ("lustre_open_time", "counter", "seconds", 1, "Time in opening them, where the client counts it"),
        ("lustre_metadata_calls", "counter", "", 1e4, "Calls that list, stat, make, rename or remove files"),
        may_block=True,
    )  # fmt: skip

    def _mounts(self) -> list[str]:
        return sorted({path.name for folder in _MOUNTS for path in self.node.root.glob(f"{folder}/*-*")})

    def present(self) -> bool:
        return bool(self._mounts())

    def why_absent(self) -> str:
        if self._mounts():
            return "its counters are in debugfs; the system agent needs the drop-in counters.conf"
        return ""

    def read(self) -> Reading:
        rows: Reading = {}
        for mount in self._mounts():
            files = (read_once(f"{self.node.root}/{folder}/{mount}/stats") for folder in _STATS)
            if data := next(filter(None, files), None):
                rows[f"lustre:{mount}"] = _row(parse_llite_stats(data))
        return rows


def _row(operations: dict[bytes, Operation]) -> list[float]:
    read, write, opens = (
        operations.get(name, Operation()) for name in (b"read_bytes", b"write_bytes", b"open")
    )
    timed = opens.unit.startswith(b"usec")
    return [
        read.total, write.total, read.calls, write.calls, opens.calls,
        opens.total / 1e6 if timed else float("nan"),
        sum(operations[name].calls for name in _METADATA if name in operations),
    ]  # fmt: skip
