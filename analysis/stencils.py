"""The family of stencils (after Guerrera's STEMPEL), and their ECM model (after Hager et al.)."""

from collections.abc import Sequence
from itertools import pairwise, product
from typing import Annotated, Literal, NamedTuple

import msgspec

from .machines import LINE_BYTES, Profile, at_threads

WORD_BYTES = 8
LINE_UPDATES = LINE_BYTES // WORD_BYTES
MAX_RADIUS = 8
Offset = tuple[int, ...]


class Stencil(msgspec.Struct, frozen=True):
    """One member of the family of stencils, with its counts of work."""

    dimensions: Literal[2, 3]
    shape: Literal["star", "box"]
    radius: Annotated[int, msgspec.Meta(ge=1, le=MAX_RADIUS)]
    coefficients: Literal["homogeneous", "heterogeneous", "point-symmetric", "isotropic"]
    variable: bool = False
    """Whether each coefficient is an array over the grid."""

    def groups(self) -> list[list[Offset]]:
        """The points that share each coefficient, with the centre's first."""
        found: dict[object, list[Offset]] = {}
        box = product(range(-self.radius, self.radius + 1), repeat=self.dimensions)
        for offset in sorted(box, key=lambda offset: sum(map(abs, offset))):
            if self.shape == "box" or sum(map(bool, offset)) <= 1:
                keys = {
                    "homogeneous": None, "heterogeneous": offset, "isotropic": sum(map(abs, offset)),
                    "point-symmetric": max(offset, tuple(-step for step in offset)),
                }  # fmt: skip
                found.setdefault(keys[self.coefficients], []).append(offset)
        return list(found.values())

    @property
    def points(self) -> int:
        return sum(map(len, self.groups()))

    @property
    def flops(self) -> int:
        """For one update: a product for each coefficient, and the sum of all points."""
        return len(self.groups()) + self.points - 1

    @property
    def arrays(self) -> int:
        return 2 + len(self.groups()) * self.variable

    @property
    def bytes(self) -> int:
        """For one update, at the least: each array is read once, and the new one is also written."""
        return WORD_BYTES * (self.arrays + 1)

    def lines(self, size: int, block: int | None, room: float) -> int:
        """The layer condition: how many lines a cache of `room` bytes must fetch or evict for each line of
        updates. Blocking shortens the rows in 2D, and the planes in 3D."""
        layers, others = 2 * self.radius + 1, self.arrays - 1
        rows = len({offset[:-1] for group in self.groups() for offset in group})
        layer = min(block or size, size) * size ** (self.dimensions - 2) * WORD_BYTES
        # What streams through between two uses of a layer takes room too.
        if layers * (1 + others) * layer - (layers - 1) * others * layer / 2 <= room:
            return 2 + others
        if self.dimensions == 3 and (rows + layers * others) * size * WORD_BYTES <= room:
            return 1 + layers + others
        return 1 + rows + others


class Ecm(NamedTuple):
    """The ECM model's cycles for one line of updates."""

    overlapping: float
    non_overlapping: float
    transfers: Sequence[float]

    @property
    def cycles(self) -> float:
        return max(self.overlapping, self.non_overlapping + sum(self.transfers))

    @property
    def saturation_cores(self) -> float | None:
        return self.cycles / self.transfers[-1] if self.transfers[-1] else None

    def gflops(self, flops: float, hertz: float) -> float:
        return flops * LINE_UPDATES * hertz / self.cycles / 1e9

    def words(self) -> str:
        beyond = " | ".join(f"{cycles:.3g}" for cycles in (self.non_overlapping, *self.transfers))
        return f"{{{self.overlapping:.3g} ‖ {beyond}}}"


def transfers(stencil: Stencil, profile: Profile, size: int, block: int | None, threads: int) -> list[float]:
    """Between each level and the next. A line's cost is what the copy kernel, which moves three, loses there
    with that many threads at work; so a saturated level is already counted."""
    held = profile.levels.index(
        profile.level_for(stencil.arrays * WORD_BYTES * size**stencil.dimensions, threads)
    )
    found = []
    for i, (near, far) in enumerate(pairwise(profile.levels)):
        slow, fast = (
            2 * LINE_BYTES * threads * profile.hertz / at_threads(level.copy, threads)
            for level in (far, near)
        )
        found.append(
            max(slow - fast, 0) / 3 * stencil.lines(size, block, profile.room(near, threads))
            if i < held
            else 0.0
        )
    return found


def in_core(stencil: Stencil, profile: Profile, size: int, gflops: float) -> tuple[float, float]:
    """The overlapping and non-overlapping cycles, from one thread's run on a grid that stays in a cache.
    Loads
    overlap with no transfer, and take as long as those of the load kernel."""
    cycles = stencil.flops * LINE_UPDATES * profile.hertz / gflops / 1e9
    loads = (
        (stencil.points + stencil.arrays - 1)
        * LINE_BYTES
        * profile.hertz
        / at_threads(profile.levels[0].load, 1)
    )
    return cycles, max(min(cycles - sum(transfers(stencil, profile, size, None, 1)), loads), 0)


def predicted_gflops(stencil: Stencil, profile: Profile, ecm: Ecm, size: int, threads: int) -> float:
    """With the cost of one parallel region in each sweep."""
    flops = stencil.flops * (size - 2 * stencil.radius) ** stencil.dimensions
    # Hardware threads of one core share its arithmetic.
    cores = min(threads, profile.cores)
    return flops / (
        flops / ecm.gflops(stencil.flops, profile.hertz) / cores
        + 1e9 * at_threads(profile.region_seconds, threads)
    )
