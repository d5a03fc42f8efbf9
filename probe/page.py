"""The agent's side of the page that probe/src/page.h lays out. What the job writes there is untrusted."""

import fcntl
import mmap
import os
import socket
import struct
import time
from collections.abc import Iterator
from enum import IntEnum, IntFlag
from typing import Any, NamedTuple

import numpy as np

VERSION = 2
SLOTS, VARIABLES, NAME_BYTES, BLAS_TIDS = 1024, 64, 256, 256
FILES, PATH_BYTES, WINDOW, PAST_WINDOWS = 128, 1024, 64, 8
ROUTE_STEPS, FORECASTS, FORECAST_STEPS = 32768, 4, 16384
MAX_WAITING_LINES = 256
# From linux/fcntl.h. A Python that was built for an old C library, as conda's is, lacks them.
_F_GET_SEALS, _F_SEAL_SHRINK = 1034, 2


class Kind(IntEnum):
    """What a slot of the page holds."""

    OPENMP = 1
    MPI = 2
    NAMED = 3
    SENSOR = 4
    WHOLE_KNOB = 5
    REAL_KNOB = 6


class State(IntEnum):
    """How far a slot of the page has been filled."""

    OFF = 0
    ON = 1
    DECLINED = 2


class Spin(IntEnum):
    """The values of the command `stop_spin`."""

    BY_REFLEX = 0
    STOP = 1
    KEEP = 2
    """Also forbids a reflex. It needs no lease, so it holds while the agent is starved."""


class Spinner(IntFlag):
    """Whose threads spin while they wait."""

    OPENMP = 1
    OPENBLAS = 2
    MPI = 4


class Refusal(IntEnum):
    """Why the probe leaves a spin on."""

    COUNT_UNKNOWN = 1
    TIMEOUT_UNKNOWN = 2
    ENDLESS_BLOCKTIME = 3
    HURTS_MKL = 4
    NO_THREAD_TO_SPARE = 5


class Library(IntFlag):
    """A BLAS library whose threads can be limited."""

    OPENBLAS = 1
    MKL = 2
    BLIS = 4


class Header(NamedTuple):
    """The counters at the start of a page."""

    version: int
    regions: int
    region_ns: int
    barriers: int
    mpi_calls: int
    mpi_ns: int
    mpi_bytes: int
    mpi_collectives: int
    mpi_steps: int
    mpi_since: int
    mpi_slot: int
    mpi_caller: int
    nested_regions: int
    reports: int
    progress: float
    team: int
    slots_used: int
    variables_used: int
    overflowed: int
    spinners: int
    stopped: int
    spin_refusal: int
    reflex_began: int
    reflex_until: int
    limited: int
    blas_declined: int
    blas_asked: int
    blas_calls: int
    openblas_calls: int
    file_calls: int
    file_bytes: int
    file_stall_ns: int
    files_used: int
    route_steps: int
    files_opened: int

    @property
    def blas_state(self) -> State:
        return State.ON if self.limited else State.DECLINED if self.blas_declined else State.OFF


_HEADER = struct.Struct("".join("d" if kind is float else "Q" for kind in Header.__annotations__.values()))
COMMANDS = ("lease", "stop_spin", "blas_threads", "own_cpus", "agent", "vetted")
SLOT = np.dtype([
    ("kind", "u8"), ("offset", "u8"), ("team", "u8"), ("count", "u8"), ("total_ns", "u8"), ("squares", "f8"),
    ("min_ns", "u8"), ("max_ns", "u8"), ("bytes", "u8"), ("shrunk", "u8"), ("threads", "u8"),
])  # fmt: skip
VARIABLE = np.dtype([
    ("kind", "u8"), ("tuned", "u8"), ("value", "f8"), ("fallback", "f8"), ("low", "f8"), ("high", "f8"),
    ("setting", "u8"), ("name", "S64"), ("choices", f"S{NAME_BYTES}"),
])  # fmt: skip
TALLIES = (3, 2, 3)
"""By layer and direction: calls, bytes and nanoseconds."""
ACCESS = np.dtype([("offset", "u8"), ("size", "u4"), ("direction", "u4")])
FILE = np.dtype([
    ("tallies", "u8", TALLIES), ("spills", "u8", 2), ("syncs", "u8"), ("stall_ns", "u8"),
    ("prefetches", "u8"), ("unprefetched", "u8"), ("drops", "u8"),
    ("extent", "u8"), ("accesses", "u8"), ("ready", "u8"), ("thread", "u8"),
    ("prefetch", "u8"), ("no_readahead", "u8"), ("drop_behind", "u8"),
    ("window", ACCESS, WINDOW), ("past", ACCESS, (PAST_WINDOWS, WINDOW)), ("path", f"S{PATH_BYTES}"),
])  # fmt: skip
LAYOUT = np.dtype([
    ("header", f"V{_HEADER.size}"), *((name, "u8") for name in COMMANDS), ("program", "S16"),
    ("blas_tids", "u4", BLAS_TIDS), ("slots", SLOT, SLOTS), ("variables", VARIABLE, VARIABLES),
    ("names", f"S{NAME_BYTES}", SLOTS), ("other_files", "u8", TALLIES), ("files", FILE, FILES),
    ("route", "u8", ROUTE_STEPS), ("forecasts", "u8", (FORECASTS, FORECAST_STEPS)),
])  # fmt: skip


def _offset(record: np.dtype, field: str) -> int:
    fields: Any = record.fields
    return fields[field][1]


class Page:
    """The memory that one process's probe shares with the agent."""

    def __init__(self, descriptor: int) -> None:
        """Raises ValueError or OSError unless it is a page that the job cannot truncate."""
        sealed = fcntl.fcntl(descriptor, _F_GET_SEALS) & _F_SEAL_SHRINK
        if not sealed or os.fstat(descriptor).st_size != LAYOUT.itemsize:
            raise ValueError("not a probe's page")
        self._memory = mmap.mmap(descriptor, LAYOUT.itemsize)
        if self.header().version != VERSION:
            raise ValueError("a page from another release")
        self._words = np.frombuffer(self._memory, "u8")
        whole = np.frombuffer(self._memory, LAYOUT)
        self.slots, self.variables, self.names = whole["slots"][0], whole["variables"][0], whole["names"][0]
        self.blas_tids = whole["blas_tids"][0]
        self.other_files, self.files = whole["other_files"][0], whole["files"][0]
        self.route, self.forecasts = whole["route"][0], whole["forecasts"][0]
        self.program = bytes(whole["program"][0])

    def header(self) -> Header:
        return Header._make(_HEADER.unpack_from(self._memory))

    def _write(self, offset: int, value: int) -> None:
        check = (offset << 32 | value) * 0x9E3779B97F4A7C15 % 2**64 >> 32
        self._words[offset // 8] = check << 32 | value if value else 0

    def command(self, name: str, value: int) -> None:
        """0 withdraws a command."""
        self._write(_offset(LAYOUT, name), value)

    def lease(self, seconds: float) -> None:
        """The probe drops every command when this runs out, so none outlives the agent."""
        self.command("lease", int((time.monotonic() + seconds) * 10) if seconds else 0)

    def limit_team(self, slot: int, threads: int) -> None:
        self._write(_offset(LAYOUT, "slots") + slot * SLOT.itemsize + _offset(SLOT, "threads"), threads)

    def hint(self, file: int, name: str, value: int) -> None:
        self._write(_offset(LAYOUT, "files") + file * FILE.itemsize + _offset(FILE, name), value)

    def set_knob(self, index: int, value: float | None, low: float, *, whole: bool) -> None:
        if value is None:
            coded = 0
        elif whole:
            coded = min(max(round(value - low), 0) + 1, 2**32 - 1)
        else:
            coded = ~struct.unpack("I", struct.pack("f", value))[0] % 2**32
        self._write(
            _offset(LAYOUT, "variables") + index * VARIABLE.itemsize + _offset(VARIABLE, "setting"), coded
        )


class Arrival(NamedTuple):
    """A page that a probe has just handed over."""

    owner: int
    pid: int
    uid: int
    page: Page
    descriptor: int = -1
    """Open only until the next arrival is asked for."""


class PageListener:
    """Takes the pages that probes send to a listening socket."""

    def __init__(self, listener: socket.socket) -> None:
        self.listener = listener
        self._lines: list[socket.socket] = []

    def collect(self) -> Iterator[Arrival]:
        lines, self._lines = self._lines[-MAX_WAITING_LINES:], []
        for _ in range(len(lines) + MAX_WAITING_LINES):
            try:
                line = lines.pop(0) if lines else self.listener.accept()[0]
            except OSError:
                return
            line.setblocking(False)
            try:
                owner, descriptors, _, _ = socket.recv_fds(line, 8, 1)
            except BlockingIOError:
                self._lines.append(line)
                continue
            except OSError:
                owner, descriptors = b"", []
            with line:
                pid, uid, _ = struct.unpack("iII", line.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
            for descriptor in descriptors:
                try:
                    yield Arrival(
                        int(np.frombuffer(owner, "u8", 1)[0]), pid, uid, Page(descriptor), descriptor
                    )
                except (OSError, ValueError):
                    pass
                finally:
                    os.close(descriptor)
