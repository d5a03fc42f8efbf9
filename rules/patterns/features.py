"""The measures of a window of accesses that tell patterns apart. None depends on the file's size."""

import numpy as np
from numpy.typing import NDArray

from ...core.samples import Floats

# So many streams may be interleaved, or so many strays may come between two parts of one.
LAGS = 8


def _share(part: NDArray[np.bool_], whole: NDArray[np.bool_]) -> Floats:
    return (part & whole).sum(axis=1) / np.maximum(whole.sum(axis=1), 1)


def _earlier(values: NDArray, lag: int) -> NDArray:
    return np.roll(values, lag, axis=1)


def _commonest(values: NDArray, among: NDArray[np.bool_]) -> tuple[Floats, Floats]:
    """The share that has the commonest value, and the share whose value recurs."""
    equals = ((values[:, :, None] == values[:, None, :]) & among[:, None, :]).sum(
        axis=2, dtype=np.uint8
    ) * among
    return equals.max(axis=1) / np.maximum(among.sum(axis=1), 1), _share(equals > 1, among)


def features(windows: NDArray[np.void]) -> Floats:
    """From rows of probe.page.ACCESS, oldest first. A short row ends in accesses of no size."""
    offsets, sizes = (windows["offset"] % 2**56).astype(np.int64), windows["size"].astype(np.int64)
    places, ends, valid = np.arange(windows.shape[1]), offsets + sizes, sizes > 0
    later = valid & (places > 0)
    gaps = offsets - _earlier(ends, 1)
    onward = (gaps >= 0) & (4 * gaps < sizes)
    overlaps = (gaps < 0) & (offsets >= _earlier(offsets, 1))
    resumes = np.any(
        [(offsets == _earlier(ends, lag)) & (places >= lag) for lag in range(1, LAGS + 1)], axis=0
    )
    jumps = later & ~onward & ~overlaps

    # A step goes from the start of one run to the start of the next.
    run = _earlier(np.maximum.accumulate(jumps * places, axis=1), 1)
    steps, stepped = offsets - np.take_along_axis(offsets, run, axis=1), jumps & (run > 0)
    before = np.take_along_axis(steps, run, axis=1)
    lagged = [offsets - _earlier(offsets, lag) for lag in range(1, 5)]
    in_step = [
        _share((moved == _earlier(moved, lag)) & (moved != 0), jumps & (places >= 2 * lag))
        for lag, moved in enumerate(lagged, 1)
    ]
    revisits = (offsets[:, :, None] == offsets[:, None, :]) & (places[None, :] < places[:, None])
    return np.stack([
        _share(onward, later), _share(overlaps, later), _share(resumes, later), _share(jumps, later),
        _share(resumes, jumps), _share(gaps > 0, jumps), _share(revisits.any(axis=2), jumps),
        *_commonest(steps, stepped), _share(8 * abs(steps - before) < abs(steps), stepped),
        np.max(in_step, axis=0), np.log1p(jumps.sum(axis=1)) / 4, np.log1p(valid.sum(axis=1)) / 4,
        _share(windows["direction"] > 0, valid), _commonest(sizes, valid)[0],
    ], axis=1)  # fmt: skip
