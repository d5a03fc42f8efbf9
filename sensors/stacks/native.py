"""The kernel's own sampling of one thread, by perf_event_open(2).

Each sample has the chain of frame pointers, which most optimised code lacks, and a copy of the stack's top.
"""

import mmap
import os
import struct
from collections.abc import Iterator
from typing import NamedTuple

from ..counters import perf_event_open
from ..files import read_once
from .unwind import MAX_DEPTH, REGISTERS, StackCopy, Unwinder, can_unwind

STACK_BYTES = 8192
# An ordinary user may lock 516 KiB for each CPU.
RING_BYTES = 2**18
_SOFTWARE, _CPU_CLOCK = 1, 0
_CALLCHAIN, _USER_REGISTERS, _USER_STACK = 1 << 5, 1 << 12, 1 << 13
_RECORD_SAMPLE = 9
_EXCLUDE_KERNEL, _EXCLUDE_HYPERVISOR, _EXCLUDE_KERNEL_CALLCHAIN = 1 << 5, 1 << 6, 1 << 21
# struct perf_event_attr as far as sample_max_stack, which came in Linux 4.8.
_ATTRIBUTES = struct.Struct("IIQQQQQ32xQI16xH2x")
# Where data_head and data_tail are in struct perf_event_mmap_page.
_HEAD, _TAIL = 1024, 1032
# Entries from here up mark a change of context, and are no addresses.
_CONTEXT_MARKS = 2**64 - 4095


class Sample(NamedTuple):
    """One thread at one moment."""

    chain: tuple[int, ...]
    copy: StackCopy | None

    def addresses(self, unwinder: Unwinder) -> tuple[int, ...]:
        """From the innermost out. Code that is made at run time has only its frame pointers."""
        unwound = unwinder.unwind(self.copy) if self.copy else ()
        return unwound if len(unwound) > 1 else self.chain


def _open(tid: int, hertz: int, flags: int) -> int:
    kinds, registers = _CALLCHAIN, 0
    if REGISTERS and can_unwind():
        kinds, registers = kinds | _USER_REGISTERS | _USER_STACK, sum(1 << bit for bit in REGISTERS.sampled)
    flags |= _EXCLUDE_HYPERVISOR | _EXCLUDE_KERNEL_CALLCHAIN
    attributes = _ATTRIBUTES.pack(
        _SOFTWARE,
        _ATTRIBUTES.size,
        _CPU_CLOCK,
        10**9 // hertz,
        kinds,
        0,
        flags,
        registers,
        STACK_BYTES,
        MAX_DEPTH,
    )
    return perf_event_open(attributes, tid)


def what_would_allow() -> str:
    """Why the kernel has refused."""
    level = int(read_once("/proc/sys/kernel/perf_event_paranoid") or 0)
    if level > 2:
        return f"kernel.perf_event_paranoid is {level}; `sysctl kernel.perf_event_paranoid=2` would allow it"
    return "it needs the job's own user or CAP_PERFMON, and in a container, `--cap-add PERFMON`"


def parse_sample(record: bytes) -> Sample:
    """The body of a PERF_RECORD_SAMPLE."""
    (depth,) = struct.unpack_from("Q", record)
    chain = tuple(
        address for address in struct.unpack_from(f"{depth}Q", record, 8) if address < _CONTEXT_MARKS
    )
    rest = record[8 + 8 * depth :]
    if not REGISTERS or len(rest) < STACK_BYTES:
        return Sample(chain, None)
    _, *values, _ = struct.unpack_from(f"{len(REGISTERS.sampled) + 2}Q", rest)
    start, (copied,) = 8 * (len(values) + 2), struct.unpack("Q", rest[-8:])
    registers = dict(zip(REGISTERS.sampled.values(), values[:-1], strict=False))
    return Sample(chain, StackCopy(values[-1], registers, rest[start : start + copied]))


class ThreadSampler:
    """Collects one thread's samples until it is closed. Raises OSError if the kernel refuses."""

    def __init__(self, tid: int, hertz: int) -> None:
        try:
            # Time in the kernel then counts for the function that caused it.
            descriptor = _open(tid, hertz, 0)
        except PermissionError:
            descriptor = _open(tid, hertz, _EXCLUDE_KERNEL)
        try:
            self._ring = mmap.mmap(descriptor, mmap.PAGESIZE + RING_BYTES)
        finally:
            os.close(descriptor)

    def _read(self, position: int, size: int) -> bytes:
        start = mmap.PAGESIZE + position % RING_BYTES
        data = self._ring[start : start + size]
        return data + self._ring[mmap.PAGESIZE : mmap.PAGESIZE + size - len(data)]

    def take(self) -> Iterator[Sample]:
        """Those since the last call. The ring holds about 30."""
        head, tail = struct.unpack_from("QQ", self._ring, _HEAD)
        while tail < head:
            kind, _, size = struct.unpack("IHH", self._read(tail, 8))
            record, tail = self._read(tail + 8, size - 8), tail + max(size, 8)
            struct.pack_into("Q", self._ring, _TAIL, tail)
            if kind == _RECORD_SAMPLE and (sample := parse_sample(record)).chain:
                yield sample

    def close(self) -> None:
        self._ring.close()
