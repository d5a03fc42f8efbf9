"""The only place where samples become frames and frames become samples. Frames are at full resolution."""

import numpy as np

from ...core.catalogue import SENSORS
from ...core.messages import Frame
from ...core.samples import Samples

TOTALLED_SCOPES = ("node", "disk", "interface", "numa", "job")
"""These also carry their counters exactly, for Prometheus. They have few rows."""


def encode(job: str | None, samples: Samples) -> Frame:
    totalled = samples.totals is not None and SENSORS[samples.sensor].scope in TOTALLED_SCOPES
    totals = np.asarray(samples.totals, "<f8").tobytes() if totalled else b""
    return Frame(
        job, samples.sensor, samples.time, samples.rows, samples.values.astype("<f4").tobytes(), totals
    )


def decode(frame: Frame) -> Samples:
    """Raises ValueError if the frame does not fit its sensor."""
    if frame.sensor not in SENSORS or not np.isfinite(frame.time):
        raise ValueError("the frame has no known sensor, or no time")
    shape = len(frame.rows), len(SENSORS[frame.sensor].metrics)
    totals = np.frombuffer(frame.totals, "<f8").reshape(shape) if frame.totals else None
    return Samples(
        frame.sensor, frame.time, frame.rows, np.frombuffer(frame.payload, "<f4").reshape(shape), totals
    )
