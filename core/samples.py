"""What one sensor saw at one time."""

import msgspec
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating]


class Samples(msgspec.Struct):
    sensor: str
    time: float
    rows: list[str]
    """What each row is of: 'node', 'cpu:3', 'job', or the key of a process or thread."""
    values: Floats
    """Rows by the sensor's metrics, with counters as rates. NaN is missing, which is never zero."""
    totals: Floats | None = None
    """The same shape, with counters as the kernel gave them."""
