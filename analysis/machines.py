"""A machine's profile, and what follows from it: the roofline, and a run's time on another machine."""

from typing import Annotated, NamedTuple

import msgspec
import numpy as np

FORMAT_VERSION = 1
MEMORY = "memory"
LINE_BYTES = 64
# A run that reaches less of its roof than this is held back by something else.
NEAR_ROOF = 0.4
Positive = Annotated[float, msgspec.Meta(gt=0)]
ByThreads = Annotated[dict[int, Positive], msgspec.Meta(min_length=1)]


class Level(msgspec.Struct):
    """A cache, or the memory, with its measured latency and bandwidths."""

    name: str
    bytes: int | None
    """Of one cache. None for the memory."""
    shared_by: Annotated[int, msgspec.Meta(ge=1)]
    """How many cores."""
    latency_seconds: Positive
    load: ByThreads
    copy: ByThreads
    triad: ByThreads
    """Bytes a second that the code reads and writes, as STREAM and likwid-bench count them."""


class Network(msgspec.Struct):
    """The latency and bandwidth of MPI messages."""

    latency_seconds: Positive
    bytes_per_second: Positive


class Profile(msgspec.Struct, kw_only=True):
    """A machine's measured rates, as they are stored."""

    format: int = FORMAT_VERSION
    name: str
    facts: dict[str, str] = {}
    cores: Annotated[int, msgspec.Meta(ge=1)]
    hertz: Positive
    flops: ByThreads
    region_seconds: ByThreads
    """What opening and closing an OpenMP region costs."""
    levels: Annotated[list[Level], msgspec.Meta(min_length=1)]
    """From the first cache to the memory."""
    mpi: Network | None = None

    def room(self, level: Level, threads: int) -> float:
        """Each thread's share of a cache."""
        return (level.bytes or np.inf) / min(level.shared_by, threads)

    def level_for(self, footprint: float | None, threads: int) -> Level:
        """Data stay in a cache only if they leave half of it free."""
        return next(
            (
                level
                for level in self.levels
                if footprint and footprint / threads <= self.room(level, threads) / 2
            ),
            self.levels[-1],
        )

    def traffic(self, level: Level, threads: int) -> float:
        """Bytes a second that the level moves. Past the first, a line that is written is also read."""
        moved = 1.5 if level is not self.levels[0] else 1.0
        return max(at_threads(level.load, threads), moved * at_threads(level.copy, threads))


def at_threads(rates: dict[int, float], threads: float) -> float:
    return float(np.interp(threads, sorted(rates), [rates[count] for count in sorted(rates)]))


class Work(NamedTuple):
    """A run's signature: how much of each kind of work it did, whatever the machine."""

    label: str
    seconds: float
    flops: float
    bytes: float
    threads: int
    source: str
    """How the counts were obtained."""
    footprint: float | None = None
    messages: float = 0.0
    message_bytes: float = 0.0
    mpi_seconds: float = 0.0
    """These three are for the average rank."""


def roof(intensity: float, bytes_per_second: float, peak: float) -> float:
    return min(peak, intensity * bytes_per_second)


class Placed(NamedTuple):
    """Where a run lies under the roofline, and what bounds it."""

    intensity: float
    gflops: float
    roof_gflops: float
    bound: str
    level: str
    share_of_roof: float


def place(work: Work, profile: Profile) -> Placed:
    level = profile.level_for(work.footprint, work.threads)
    intensity = work.flops / work.bytes
    peak = at_threads(profile.flops, work.threads)
    most, reached = roof(intensity, profile.traffic(level, work.threads), peak), work.flops / work.seconds
    bound = "compute" if most == peak else level.name
    if work.mpi_seconds > work.seconds / 2:
        bound = "communication"
    return Placed(intensity, reached / 1e9, most / 1e9, bound, level.name, reached / most)


def _parts(work: Work, profile: Profile) -> tuple[float, float, float]:
    """The least seconds for its arithmetic, its data and its messages."""
    network = profile.mpi
    return (
        work.flops / at_threads(profile.flops, work.threads),
        work.bytes / profile.traffic(profile.level_for(work.footprint, work.threads), work.threads),
        work.messages * network.latency_seconds + work.message_bytes / network.bytes_per_second
        if network
        else 0.0,
    )


def convolve(work: Work, home: Profile, other: Profile) -> tuple[float, float, float]:
    """Seconds on another machine (after Snavely et al.): the estimate, the least and the most.

    What its counts do not explain is taken to go with the clock. The bounds are for transfers that overlap
    the core's work wholly, and not at all.
    """
    (flops, data, sending), (new_flops, new_data, new_sending) = _parts(work, home), _parts(work, other)
    clock, busy = home.hertz / other.hertz, max(work.seconds - work.mpi_seconds, 1e-9)
    moved, data = new_data / data if data else 1.0, min(data, busy)

    def core(seconds: float) -> float:
        arithmetic = min(flops, seconds)
        return arithmetic * (new_flops / flops if flops else 1) + (seconds - arithmetic) * clock

    apart = data * moved + core(busy - data)
    if data > 0.8 * busy:  # the transfers hide the core's work, of which only the arithmetic is known
        overlapped = max(data * moved, core(min(flops, data))) * busy / data
    else:
        overlapped = max(data * moved, core(busy))
    sent = min(sending, work.mpi_seconds)
    # The rest of the time in MPI is spent waiting for other ranks, and so goes as their work does.
    totals = [
        own * (1 + (work.mpi_seconds - sent) / busy)
        + sent * (new_sending / sending if sending and new_sending else 1)
        for own in (apart, overlapped)
    ]
    return totals[0], min(totals), max(totals)
