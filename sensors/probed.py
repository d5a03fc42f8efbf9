"""One process that has the probe: its counters, regions and variables, checked as they are read."""

import math
import time
from typing import NamedTuple

import numpy as np

from ..core.identity import TaskId, read_task_stat
from ..core.text import decode
from ..probe.page import Kind, Page, Refusal, Spinner
from .accesses import Accesses

MAX_TEAM = 65536
# A process counts as using OpenMP for this long after it last opened a region or passed a barrier.
ACTIVE_SECONDS = 1.0
_REFUSALS: dict[int, str] = {
    Refusal.COUNT_UNKNOWN: "it could not tell for certain where this libgomp keeps its spin count",
    Refusal.TIMEOUT_UNKNOWN: "it could not tell for certain where this OpenBLAS keeps its timeout",
    Refusal.ENDLESS_BLOCKTIME: "this OpenMP runtime cannot end a spin that OMP_WAIT_POLICY=active or"
    " KMP_BLOCKTIME=infinite asked for",
    Refusal.HURTS_MKL: "MKL runs slower without it",
    Refusal.NO_THREAD_TO_SPARE: "stopping OpenBLAS's takes a thread, and pids.max or ulimit -u leaves few",
}


class Site(NamedTuple):
    """A parallel region, an MPI call or a named region."""

    kind: Kind
    name: bytes
    """For OpenMP, the library's path."""
    offset: int


class DeclaredKnob(NamedTuple):
    """A knob, as its process declares it."""

    name: str
    default: float
    low: float
    high: float
    whole: bool
    tuned: bool
    choices: tuple[str, ...]

    @property
    def takes(self) -> str:
        kind = "a whole number" if self.whole else "a number"
        return ", ".join(self.choices) or f"{kind} from {self.label(self.low)} to {self.label(self.high)}"

    def within(self, value: float) -> float:
        """The job may have written anything."""
        return value if self.low <= value <= self.high else self.default

    def label(self, value: float) -> str:
        return self.choices[int(value)] if self.choices else f"{value:.0f}" if self.whole else f"{value:.7g}"


class Probed:
    """One process whose probe has handed over its page."""

    def __init__(self, pid: int, page: Page, number: int) -> None:
        """`number` tells apart the pages of one process, which has a new one after each exec."""
        stat = read_task_stat(pid)
        self.id = TaskId(pid, stat.start_ticks if stat else 0)
        self.key = self.id.process_key
        self.page, self.number = page, number
        self.rank: int | None = None
        self.header = page.header()
        self.accesses = Accesses(page)
        self.sites: dict[int, Site] = {}
        self.knobs: dict[int, DeclaredKnob] = {}
        self.sensors: dict[int, str] = {}
        self._slots_read = self._variables_read = self._steps = 0
        self._active_at = self._called_blas_at = -math.inf
        self._blas_calls = 0
        self.mpi_seconds = 0.0
        """With the call in progress."""

    def read(self, now: float) -> None:
        now_ns = time.monotonic_ns()
        header = self.header = self.page.header()
        under_way = max(now_ns - header.mpi_since, 0) if header.mpi_since else 0
        self.mpi_seconds = max(self.mpi_seconds, (header.mpi_ns + under_way) / 1e9)
        if (steps := header.regions + header.barriers) != self._steps:
            self._steps, self._active_at = steps, now
        if header.blas_calls != self._blas_calls:
            self._blas_calls, self._called_blas_at = header.blas_calls, now
        self.accesses.find_files(header.files_used)
        if header.slots_used != self._slots_read:
            self._slots_read = header.slots_used
            self._find_sites()
        if header.variables_used not in (len(self.knobs) + len(self.sensors), self._variables_read):
            self._find_variables()

    def team(self, now: float) -> int:
        """The size of team that it asks for, or 0 if it is not using OpenMP now."""
        return min(self.header.team, MAX_TEAM) if now - self._active_at <= ACTIVE_SECONDS else 0

    @property
    def spinners(self) -> Spinner:
        """Those whose spin can be stopped."""
        return Spinner(self.header.spinners & ~Spinner(0))

    @property
    def stopped(self) -> Spinner:
        """Those whose spin is stopped, read afresh."""
        return Spinner(self.page.header().stopped & ~Spinner(0))

    @property
    def spin_refusal(self) -> str | None:
        """Why a spin of this process cannot be stopped."""
        return _REFUSALS.get(self.header.spin_refusal)

    def reflex(self, now: float) -> float | None:
        """When the probe stopped the spin by itself, if it still does."""
        header = self.header
        held = header.stopped and header.reflex_began / 1e9 <= now < header.reflex_until / 1e9
        return header.reflex_began / 1e9 if held else None

    def calling_pool(self, now: float) -> int:
        """The threads that its MKL or BLIS asks for, or 0 if it is not calling one now."""
        return min(self.header.blas_asked, MAX_TEAM) if now - self._called_blas_at <= ACTIVE_SECONDS else 0

    def blas_tids(self) -> set[int]:
        return set(self.page.blas_tids.tolist()) - {0} if self.page.blas_tids[0] else set()

    def _find_sites(self) -> None:
        slots = self.page.slots
        for index in np.flatnonzero(slots["kind"]).tolist():
            if index not in self.sites and Kind.OPENMP <= (kind := int(slots["kind"][index])) <= Kind.NAMED:
                name = bytes(self.page.names[index]).partition(b"\0")[0]
                self.sites[index] = Site(Kind(kind), name, int(slots["offset"][index]))

    def _find_variables(self) -> None:
        variables = self.page.variables
        declared = np.flatnonzero(variables["kind"]).tolist()
        self._variables_read = len(declared)
        for index in declared:
            kind, tuned, _, default, low, high, _, name, listed = variables[index].item()
            choices = tuple(decode(listed).split(",")) if listed else ()
            if kind == Kind.SENSOR:
                self.sensors[index] = decode(name)
            elif kind in (Kind.WHOLE_KNOB, Kind.REAL_KNOB) and -1e38 < low <= default <= high < 1e38:
                whole = kind == Kind.WHOLE_KNOB
                choices = choices if whole and (low, high) == (0, len(choices) - 1) else ()
                self.knobs[index] = DeclaredKnob(
                    decode(name), default, low, high, whole, bool(tuned), choices
                )
