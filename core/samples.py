"""What one sensor saw at one time."""

import msgspec
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating]


class Samples(msgspec.Struct):
    """One reading of a sensor: a row for each task or device, and a column for each metric."""

    sensor: str
    time: float
    rows: list[str]
    """What each row is of: 'node', 'cpu:3', 'job', or the key of a process or thread."""
    values: Floats
    """Rows by the sensor's metrics, with counters as rates. NaN is missing, which is never zero."""
    totals: Floats | None = None
    """The same shape, with counters as the kernel gave them."""


def middle(values: Floats, axis: int) -> Floats:
    """The lower median of the values that are not NaN. It is many times quicker than `np.nanmedian`."""
    ordered = np.sort(values, axis)
    if not np.isnan(ordered.take(-1, axis)).any():
        return ordered.take((values.shape[axis] - 1) // 2, axis)
    counts = (ordered == ordered).sum(axis, keepdims=True)
    return np.take_along_axis(ordered, np.maximum(counts - 1, 0) // 2, axis).squeeze(axis)
