"""One agent's stored frames as samples again, with the replays put in their places."""

import heapq
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple

from .decoder import Decoder, is_replay
from .layout import Block

Frames = list[tuple[int, bytes]]
"""Each with the number of its stream."""


class Tick(NamedTuple):
    """One sample of one sensor."""

    time: float
    source: int
    block: Block
    at: int
    """Its place in the block."""


def in_time_order(sources: Sequence[Iterable[list[Block]]], zeros: Sequence[float] = ()) -> Iterator[Tick]:
    """Takes what `play` gives for each agent. With `zeros`, times count from those, to the millisecond."""

    def ticks(source: int) -> Iterator[Tick]:
        for blocks in sources[source]:
            found = (
                Tick(round(time - zeros[source], 3) if zeros else time, source, block, at)
                for block in blocks
                for at, time in enumerate(block.times.tolist())
            )
            yield from sorted(found, key=attrgetter("time"))

    return heapq.merge(*map(ticks, range(len(sources))), key=attrgetter("time"))


def play(
    batches: Iterable[Frames], with_replays: Iterable[Frames], sensors: Collection[str] | None = None
) -> Iterator[list[Block]]:
    """A replay comes after what it mends, so the batches that hold one are read first.

    Raises ValueError at a damaged frame.
    """
    patches: dict[tuple[int, float], list[tuple[Block, int]]] = defaultdict(list)
    for frames in with_replays:
        for stream, frame in frames:
            if is_replay(frame) and (replay := Decoder().decode(frame)):
                for tick, time in enumerate(replay.times.tolist()):
                    patches[stream, time].append((replay, tick))
    decoders: dict[int, Decoder] = defaultdict(Decoder)
    unwanted: set[int] = set()
    for frames in batches:
        blocks = []
        for stream, frame in frames:
            if stream not in unwanted and not is_replay(frame) and (block := decoders[stream].decode(frame)):
                if sensors is not None and block.layout.sensor not in sensors:
                    unwanted.add(stream)
                    continue
                found = [patches.pop((stream, time), []) for time in block.times.tolist()]
                blocks.append(_patched(block, found) if any(found) else block)
        yield blocks


def _patched(block: Block, found: list[list[tuple[Block, int]]]) -> Block:
    position, bounds = {row: i for i, row in enumerate(block.layout.rows)}, block.bounds.copy()
    for tick, patches in enumerate(found):
        for replay, then in patches:
            for i, row in enumerate(replay.layout.rows):
                if replay.present[then, i] and row in position:
                    block.values[tick, position[row]], bounds[tick, position[row]] = replay.values[then, i], 0
    return block._replace(bounds=bounds)
