"""Frames to samples."""

import numpy as np

from ..samples import Floats
from .bits import Ints, Reader
from .layout import MAX_FRAME_VALUES, Block, read_changes
from .model import ABSENT, CODED, JUMP, KEY, NUMBERS, REPLAY, VOID, Coding, Model


def is_replay(frame: bytes) -> bool:
    return bool(int.from_bytes(frame[:2]) & REPLAY)


class Decoder:
    """One stream. A replay needs a decoder of its own."""

    def __init__(self) -> None:
        self._model: Model | None = None
        self._expected = 0

    @np.errstate(all="ignore")
    def decode(self, frame: bytes) -> Block | None:
        """None for a repeat, and for every frame from a lost or damaged one until the next key frame.

        Raises ValueError for a frame that no encoder wrote.
        """
        head = int.from_bytes(frame[:2])
        ahead = (head - self._expected) % NUMBERS
        if head & KEY and (self._model is None or ahead < NUMBERS // 2):
            model = Model()
        elif self._model and not ahead:
            model = self._model
        else:
            return None
        self._model = None
        block = _read(model, frame[2:])
        self._model, self._expected = model, (head + 1) % NUMBERS
        return block


def _read(model: Model, body: bytes) -> Block:
    reader = Reader(body)
    changes, ticks, raw_times, jump_count = reader.numbers(4).tolist()
    end = len(body) - changes
    if changes:
        model.adopt(read_changes(model.layout, body[end:]))
    ticks = model.ticks = ticks or model.ticks
    shape = _, rows, metrics = ticks, len(model.layout.rows), len(model.layout.metrics)
    if not 0 < ticks * rows * metrics <= MAX_FRAME_VALUES or jump_count > ticks * len(model.classes):
        raise ValueError("the frame has an impossible size")
    (
        clock, row_gaps, states, metric_gaps, cell_gaps, whole, modes, weights, picks, nudges, leaps, apart,
        shifts, steps,
    ) = reader.sparse(model.shapes(jump_count))  # fmt: skip
    floats = np.frombuffer(body[reader.bytes_read : end], "<f8")
    picks, places = picks.reshape(ticks, -1), whole[0].nonzero()[0] if floats.size else whole[0, :0]
    jumps = picks == JUMP
    if floats.size != places.size + ticks * bool(raw_times) or jumps.sum() != jump_count:
        raise ValueError("the frame has the wrong length")

    moves = np.empty((*picks.shape, metrics), np.int64)
    moves[~jumps], moves[jumps] = nudges.reshape(-1, metrics), leaps.reshape(-1, metrics)
    steps = np.ascontiguousarray(steps.T).reshape(ticks, -1)
    steps[:, model.apart] = apart.reshape(ticks, -1)
    model.states = (model.states + states.reshape(rows, metrics)).astype(np.int8)
    values = model.advance(
        Coding(
            modes.reshape(model.modes.shape), weights.reshape(model.weights.shape), picks, moves, shifts.T,
            steps.reshape(shape),
        )
    )  # fmt: skip
    row_gaps = row_gaps.reshape(ticks, rows)
    for gaps in (
        row_gaps[:, :, None], model.states == VOID, metric_gaps.reshape(ticks, 1, -1),
        cell_gaps.reshape(shape),
    ):  # fmt: skip
        if gaps.any():
            np.copyto(values, np.nan, where=gaps != 0)
    values.flat[places] = floats[floats.size - places.size :]
    times = floats[:ticks] if raw_times else _times(model, clock[0])
    bounds = np.broadcast_to(model.bounds * (model.states == CODED), shape)
    return Block(model.layout, times, values, row_gaps != ABSENT, bounds)


def _times(model: Model, changes: Ints) -> Floats:
    last, interval = model.clock
    intervals = interval + changes.cumsum()
    counts = last + intervals.cumsum()
    model.clock = int(counts[-1]), int(intervals[-1])
    return counts / 10.0**model.layout.digits
