"""The streams of one job on one agent, or of the node itself."""

from collections.abc import Iterable
from typing import NamedTuple

from ...core.frames.playback import Frames
from ...core.messages import STREAMS_PER_JOB, Plan
from ...core.samples import Samples
from ...core.tolerances import Tolerances
from ...sensors.catalogue import SENSORS
from ...sensors.derived import RECORDED_INPUTS
from .scales import live_scale
from .stream import Stream

_SPECS = SENSORS | RECORDED_INPUTS
_PLACES = {name: i for i, name in enumerate(_SPECS)}


class Flush(NamedTuple):
    """The frames of all streams from one flush."""

    frames: Frames
    values: int
    bounds: dict[str, dict[str, float]]
    """The widest in these frames, by sensor and metric."""


class Reducer:
    """The streams of one job, or of the node."""

    def __init__(self, number: int, tolerances: Tolerances) -> None:
        """The node's number is 0."""
        self.number, self.tolerances = number, tolerances
        self.plans: dict[str, Plan] = {}
        """By scope."""
        self.pending_values = 0
        self._streams: dict[int, Stream] = {}

    def add(self, samples: Iterable[Samples]) -> None:
        for taken in samples:
            if (place := _PLACES[taken.sensor]) not in self._streams:
                spec = _SPECS[taken.sensor]
                metrics = [metric.name for metric in spec.metrics]
                self._streams[place] = Stream(spec.name, spec.scope, metrics, live_scale)
            self._streams[place].pending.append(Samples("", round(taken.time, 3), taken.rows, taken.values))
            self.pending_values += taken.values.size

    def flush(self, *, inputs: bool = True) -> Flush:
        """The bytes of the rules' inputs count against the savings, and their values not for them."""
        frames, values, bounds, self.pending_values = [], 0, {}, 0
        for place, stream in self._streams.items():
            if stream.sensor in RECORDED_INPUTS and not inputs:
                self.pending_values += sum(taken.values.size for taken in stream.pending)
            elif stream.pending:
                sent = stream.flush(self.tolerances, self.plans.get(stream.scope))
                frames += [(self.number * STREAMS_PER_JOB + place, frame) for frame in sent.frames]
                if stream.sensor not in RECORDED_INPUTS:
                    values, bounds[stream.sensor] = values + sent.values, sent.bounds
        return Flush(frames, values, bounds)

    def discard(self) -> int:
        """Drops the samples that wait, and says how many they were."""
        dropped = sum(len(stream.pending) for stream in self._streams.values())
        for stream in self._streams.values():
            stream.pending = []
        self.pending_values = 0
        return dropped

    def restart(self) -> None:
        """For a reader that has none of the frames so far."""
        for stream in self._streams.values():
            stream.encoder.restart()
