"""Arrays of integers, most of them zero, as bits.

Each run of codes has all its unary parts first and then all its binary parts, so both ends work on whole
arrays. Bits fill each byte from the top.
"""

from collections.abc import Sequence
from math import prod

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]

# What one read of eight bytes is sure to hold, at any offset.
MAX_WIDTH = 56
# What a group's values are: all 1, all 1 or -1, or any (plus the order of their code).
_ONES, _SIGNS, _ANY = range(3)
# An index of set bits takes up to 64 times their room, so a large frame's is made a part at a time.
_INDEXED_BYTES = 2**16


def bit_lengths(values: NDArray[np.number]) -> NDArray[np.int32]:
    return np.frexp(values)[1]


def _rice_order(places: Ints | int, taken: Ints | int) -> Ints:
    """The best order for the gaps between things spread at random."""
    return (bit_lengths(np.maximum((places - taken) // taken, 1)) - 1).astype(np.int64)


def _edges(shapes: Sequence[tuple[int, int]]) -> Ints:
    return np.array([0, *(size for groups, size in shapes for _ in range(groups))]).cumsum()


def _set_bits(data: NDArray[np.uint8]) -> Ints:
    return np.unpackbits(data).view(np.bool_).nonzero()[0]


class Writer:
    """Packs whole numbers into bits."""

    def __init__(self) -> None:
        self._values: list[Ints] = []
        self._widths: list[Ints] = []

    def _rice(self, values: Ints, orders: Ints) -> None:
        self._values += [np.ones_like(values), values & ((1 << orders) - 1)]
        self._widths += [(values >> orders) + 1, orders + np.zeros_like(values)]

    def numbers(self, values: Ints, orders: Ints | int = 0) -> None:
        """Exponential Golomb codes, for numbers from 0 up."""
        raised = values + (1 << orders)
        widths = bit_lengths(raised).astype(np.int64) - 1
        self._values += [np.ones_like(values), raised - (1 << widths)]
        self._widths += [widths - orders + 1, widths]

    def sparse(self, arrays: Sequence[NDArray[np.integer | np.bool_]]) -> None:
        """Each row of each array is a group, with codes fitted to it. The reader must know the shapes."""
        flat = np.concatenate([array.ravel() for array in arrays], dtype=np.int64)
        edges = _edges([array.shape for array in arrays])
        places = flat.nonzero()[0]
        firsts = places.searchsorted(edges)
        counts = firsts[1:] - firsts[:-1]
        used = counts.nonzero()[0]
        self.numbers(np.array([used.size]))
        if not used.size:
            return
        values, counts, firsts = flat[places], counts[used], firsts[used]
        excess = abs(values) - 1
        lengths = np.add.reduceat(bit_lengths(excess), firsts)
        orders = np.maximum(lengths / counts - 0.3, 0).astype(np.int64)
        kinds = np.where(lengths, _ANY + orders, np.minimum.reduceat(values, firsts) < 0)
        self._rice(used - np.concatenate([[-1], used[:-1]]) - 1, _rice_order(edges.size - 1, used.size))
        self.numbers(np.concatenate([counts - 1, kinds]))

        before = np.concatenate([[0], places[:-1] + 1])
        before[firsts] = edges[used]
        self._rice(places - before, _rice_order(edges[used + 1] - edges[used], counts).repeat(counts))
        kinds = kinds.repeat(counts)
        large = kinds >= _ANY
        self.numbers(excess[large], kinds[large] - _ANY)
        self._values.append((values < 0).astype(np.int64))
        self._widths.append(np.minimum(kinds, 1))

    def finish(self) -> bytes:
        values, ends = np.concatenate(self._values).view(np.uint64), np.concatenate(self._widths).cumsum()
        # A value ends in one word, and may begin in the word before.
        words = np.zeros(int(ends[-1]) // 64 + 2, np.uint64)
        word, spare = (ends + 63) >> 6, (-ends & 63).view(np.uint64)
        np.add.at(words, word, values << spare)
        np.add.at(words, word - 1, (values >> 1) >> (63 - spare))
        return words[1:].astype(">u8").tobytes()[: (int(ends[-1]) + 7) // 8]


class Reader:
    """Raises ValueError for bits that no Writer wrote."""

    def __init__(self, data: bytes) -> None:
        self._size = 8 * len(data)
        self._bytes, self._indexed = np.frombuffer(data, np.uint8), _INDEXED_BYTES
        self._ones = _set_bits(self._bytes[:_INDEXED_BYTES])
        self._words = np.ndarray(len(data) + 1, ">u8", data + bytes(8), strides=(1,))
        self._at = 0

    @property
    def bytes_read(self) -> int:
        return (self._at + 7) // 8

    def _unary(self, count: int) -> Ints:
        first = int(self._ones.searchsorted(self._at))
        while (ends := self._ones[first : first + count]).size < count:
            if (start := max(self._indexed, self._at // 8)) >= self._bytes.size:
                raise ValueError("the frame is cut short")
            self._indexed = start + max(_INDEXED_BYTES, count // 8)
            self._ones = np.concatenate([ends, 8 * start + _set_bits(self._bytes[start : self._indexed])])
            first = int(self._ones.searchsorted(self._at))
        starts = np.concatenate([[self._at], ends + 1])
        self._at = int(starts[-1])
        return ends - starts[:-1]

    def _binary(self, widths: Ints) -> Ints:
        starts = np.concatenate([[self._at], widths]).cumsum()
        self._at, starts = int(starts[-1]), starts[:-1]
        if self._at > self._size or widths.max(initial=0) > MAX_WIDTH:
            raise ValueError("the frame is cut short")
        words = self._words[starts >> 3].astype(np.uint64).view(np.int64)
        return (words >> (64 - (starts & 7) - widths)) & ((1 << widths) - 1)

    def _rice(self, count: int, orders: Ints) -> Ints:
        high = self._unary(count)
        return high << orders | self._binary(orders + np.zeros_like(high))

    def numbers(self, count: int, orders: Ints | int = 0) -> Ints:
        widths = self._unary(count) + orders
        return self._binary(widths) + (1 << widths) - (1 << orders)

    def sparse(self, shapes: Sequence[tuple[int, int]]) -> list[Ints]:
        edges = _edges(shapes)
        flat = np.zeros(edges[-1], np.int64)
        if groups := int(self.numbers(1)[0]):
            self._fill(flat, edges, groups)
        arrays, start = [], 0
        for shape in shapes:
            arrays.append(flat[start : (start := start + prod(shape))].reshape(shape))
        return arrays

    def _fill(self, flat: Ints, edges: Ints, groups: int) -> None:
        if groups >= edges.size:
            raise ValueError("the frame has more values than places")
        used = (self._rice(groups, _rice_order(edges.size - 1, groups)) + 1).cumsum() - 1
        counts, kinds = self.numbers(2 * groups).reshape(2, -1)
        counts = counts + 1
        if used[-1] >= edges.size - 1 or (counts > (sizes := edges[used + 1] - edges[used])).any():
            raise ValueError("the frame has more values than places")
        lasts = counts.cumsum() - 1
        places = (self._rice(int(lasts[-1]) + 1, _rice_order(sizes, counts).repeat(counts)) + 1).cumsum()
        places += (edges[used] - 1 - np.concatenate([[0], places[lasts[:-1]]])).repeat(counts)
        if (places[lasts] >= edges[used + 1]).any() or kinds.max() > MAX_WIDTH:
            raise ValueError("the frame has a value out of place")
        kinds = kinds.repeat(counts)
        large = kinds >= _ANY
        values = np.ones_like(places)
        values[large] += self.numbers(int(large.sum()), kinds[large] - _ANY)
        flat[places] = np.where(self._binary(np.minimum(kinds, 1)), -values, values)
