"""What the rules of scope 'file' see: one row for each busy file of each process."""

from collections.abc import Callable, Mapping, Sequence
from math import nan
from typing import NamedTuple

import numpy as np

from ..core.samples import Floats, Samples
from ..core.text import series
from .derived import FILE_INPUTS
from .probed import Probed


class OpenFile(NamedTuple):
    """One file of one process."""

    probed: Probed
    place: int

    @property
    def path(self) -> str:
        return self.probed.accesses.paths[self.place]

    @property
    def key(self) -> str:
        return f"{self.path.rpartition('/')[2][-40:]}:{self.probed.id.id}#{self.place}"

    def total(self, name: str) -> int:
        return int(self.probed.page.files[name][self.place])


def name_files(files: Sequence[OpenFile]) -> str:
    return series(list(dict.fromkeys(file.path for file in files)), 3)


class FileSignals:
    """The busy files' signals over one stretch of time."""

    def __init__(
        self, start: float, end: float, keys: list[str], known: Mapping[str, Floats | float]
    ) -> None:
        self.start, self.end, self.keys = start, end, keys
        self._known = {**known, "span_ms": round(1000 * (end - start))}
        self.files: list[OpenFile] = []
        self.forecasts: dict[int, Callable[[], bytes]] = {}
        """For each row that follows an earlier route more surely than a stride, the steps to come."""

    def value(self, name: str) -> Floats | float:
        return self._known.get(name, nan)

    def samples(self) -> Samples:
        columns = [np.broadcast_to(self.value(metric.name), len(self.keys)) for metric in FILE_INPUTS.metrics]
        return Samples(FILE_INPUTS.name, self.end, self.keys, np.array(columns, float).T)
