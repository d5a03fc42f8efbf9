"""The codec alone: any values and any layouts in, and every value back within its bound."""

import contextlib
from math import inf, nan

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from traces import lock_step

from trimtab.core.frames import encoder as encoding
from trimtab.core.frames.bits import Reader, Writer
from trimtab.core.frames.decoder import Decoder
from trimtab.core.frames.encoder import Encoder
from trimtab.core.frames.layout import Layout, unit_for

ODD = [nan, inf, -inf, 0.0, -0.0, 1e308, -1e308, 5e-324, 2.0**53, 1e15 + 0.3, -7.0]
SEEDS = st.integers(0, 2**32 - 1)


def stretches(seed, count=8):
    """Frames' worth of samples, each with a new plan and tolerances, and rows that come and go."""
    random, time = np.random.default_rng(seed), 0.0
    metrics = int(random.integers(1, 6))
    scales = 10.0 ** random.choice([-300, -9, 0, 0, 0, 3, 12, 290], metrics)
    shares = random.choice([0, 1e-9, 0.01, 0.05, 0.05, 1], metrics)
    for _ in range(count):
        rows = [f"r{i}" for i in random.permutation(9)[: random.integers(1, 10)]]
        rows = sorted(rows) if random.random() < 0.8 else rows
        shape = ticks, _, _ = int(random.integers(1, 12)), len(rows), metrics
        kinds = [
            lock_step(*shape, seed=seed % 7), np.full(shape, 0.1), random.normal(size=shape).cumsum(axis=0),
            random.integers(0, 3, shape), random.random((*shape[:2], 1)) * np.arange(1, metrics + 1),
        ]  # fmt: skip
        values = kinds[random.integers(len(kinds))] * scales
        odd = random.random(shape) < random.choice([0, 0, 0.05, 0.5])
        values[odd] = random.choice(ODD, odd.sum())
        values[random.random((ticks, 1, metrics)).repeat(len(rows), 1) < 0.05] = nan
        present = random.random(shape[:2]) > random.choice([0, 0.3])
        values[~present] = nan
        times = time + np.cumsum(random.choice([1, 1, 0.25, np.pi, 1e9], ticks))
        time = times[-1]
        if random.random() < 0.2:
            shares = random.permutation(shares)

        def some(size):
            return np.flatnonzero(random.random(size) < 0.3).tolist()

        layout = Layout(
            rows, metrics=[f"m{i}" for i in range(metrics)],
            units=[*map(unit_for, (shares * scales).tolist())],
            classes=random.integers(0, random.integers(1, 4), len(rows)).tolist(),
            representatives=some(len(rows)), outliers=some(len(rows)), chosen=some(metrics),
        )  # fmt: skip
        yield layout, times, values, present, shares * scales


def check(block, layout, times, values, present, tolerances):
    assert (block.layout.rows, block.times.tolist()) == (layout.rows, times.tolist())
    assert (block.present == present).all()
    assert (np.isnan(block.values) == np.isnan(values)).all()
    tight = np.zeros(values.shape[1:], bool)
    tight[layout.outliers] = tight[np.ix_(layout.representatives, layout.chosen)] = True
    assert (block.bounds <= tolerances / np.where(tight, 4, 1)).all()
    with np.errstate(all="ignore"):
        assert (
            (abs(block.values - values) <= block.bounds) | (block.values == values) | np.isnan(values)
        ).all()


@settings(max_examples=150)
@given(SEEDS)
def test_every_value_is_within_its_bound(seed):
    encoder, decoder = Encoder(), Decoder()
    for stretch in stretches(seed):
        check(decoder.decode(encoder.encode(*stretch[:4])), *stretch)


@given(SEEDS)
def test_loss_repeats_and_restarts_cost_frames_and_never_accuracy(seed):
    random, encoder, decoder = np.random.default_rng(seed), Encoder(), Decoder()
    in_step, earlier = True, []
    for stretch in stretches(seed, 16):
        if random.random() < 0.1:
            decoder, in_step = Decoder(), not earlier
        if key := random.random() < 0.25:
            encoder.restart()
        earlier.append(frame := encoder.encode(*stretch[:4]))
        if random.random() < 0.15:
            in_step = False
            continue
        block, in_step = decoder.decode(frame), in_step or key
        assert (block is not None) == in_step
        if block:
            check(block, *stretch)
            assert decoder.decode(earlier[random.integers(len(earlier))]) is None


def test_key_frames_come_unasked(monkeypatch):
    monkeypatch.setattr(encoding, "KEY_FRAMES", 3)
    encoder, decoder = Encoder(), Decoder()
    frames = [encoder.encode(*stretch[:4]) for stretch in stretches(1)]
    assert [decoder.decode(frame) is not None for frame in frames[1:6]] == [False, False, True, True, True]


@settings(max_examples=200)
@given(SEEDS)
def test_a_damaged_frame_raises_only_value_error(seed):
    random, encoder, decoder = np.random.default_rng(seed), Encoder(), Decoder()
    first, second = (encoder.encode(*stretch[:4]) for stretch in stretches(seed % 20, 2))
    decoder.decode(first)
    for _ in range(10):
        damaged = bytearray(frame := first if random.random() < 0.5 else second)
        damaged[random.integers(2, len(frame))] ^= int(random.integers(1, 256))
        fresh = Decoder()
        if frame is second:
            fresh.decode(first)
        with contextlib.suppress(ValueError):
            block = fresh.decode(
                bytes(damaged[: random.choice([len(frame), random.integers(2, len(frame))])])
            )
            assert block.values.shape == (len(block.times), len(block.layout.rows), len(block.layout.metrics))


@given(st.lists(st.one_of(st.just(0), st.integers(-2, 2), st.integers(-(2**45), 2**45)), min_size=2))
def test_sparse_integers_round_trip(numbers):
    array, writer = np.array(numbers[: len(numbers) // 2 * 2]).reshape(2, -1), Writer()
    writer.sparse([array])
    assert (Reader(writer.finish()).sparse([array.shape])[0] == array).all()


@pytest.mark.parametrize(("plan", "mode"), [({}, "centre"), ({"chosen": [0]}, "projection")])
def test_the_cheapest_prediction_is_used(plan, mode):
    """Against the same values shuffled, so that only their own past could predict them."""
    random = np.random.default_rng(0)
    shared = random.random((10, 1, 12) if mode == "centre" else (10, 32, 1))
    values = shared * np.ones((10, 32, 12))
    layout = Layout([*map(str, range(32))], metrics=[""] * 12, units=[unit_for(0.05)] * 12, **plan)

    def size(values):
        return len(Encoder().encode(layout, np.arange(10.0), values, np.ones((10, 32), bool)))

    assert 3 * size(values) < size(random.permuted(values, axis=0))
