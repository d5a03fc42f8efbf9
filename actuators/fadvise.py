"""Hints about files, which the probe passes to the kernel. None can change what is read or written."""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import numpy as np

from ..probe.page import FORECASTS
from ..sensors.devices.lustre import is_on_lustre
from ..sensors.file_signals import FileSignals, OpenFile, name_files
from .base import Actuator, ActuatorSpec, Change, Effect, Refusals, Request, Subject

DEFAULT_DEPTH = 16
MAX_DEPTH = 1024


class _Hint(NamedTuple):
    """The prefetching of one open file."""

    file: OpenFile
    depth: int = 1
    forecast: bytes | None = None


def _spec(name: str) -> ActuatorSpec:
    ended = "its files no longer called for it"
    return ActuatorSpec(name, "file", exact_bars="rules", needs_probe=True, linger_seconds=1.5, ended=ended)


class Fadvise(Actuator[FileSignals]):
    """One action covers all the files that the rules want it for. Its name is that of the probe's command."""

    counter: ClassVar[str]
    """The probe counts there how often it has followed the hint."""
    words: ClassVar[str]

    def __init__(self, subject: Subject) -> None:
        super().__init__(subject)
        self._counts: dict[OpenFile, int] = {}

    def _hint(self, signals: FileSignals, row: int, value: float) -> _Hint:
        return _Hint(signals.files[row])

    def _command(self, hint: _Hint) -> int:
        return hint.depth

    def plan(self, signals: FileSignals, request: Request, /) -> list[Change]:
        hints = [self._hint(signals, row, value) for row, value in request.rows.items()]
        return [Change(h.file, h, h.file.probed.key, h.file.probed.rank, probed=h.file.probed) for h in hints]

    def apply(self, changes: Sequence[Change]) -> Refusals:
        for change in changes:
            file: OpenFile = change.value.file
            self._counts.setdefault(file, file.total(self.counter))
            file.probed.page.hint(file.place, self.spec.name, self._command(change.value))
        return {}

    def read_back(self, changes: Sequence[Change]) -> Effect | None:
        hints: list[_Hint] = [change.value for change in changes]
        if not (
            followed := [hint for hint in hints if hint.file.total(self.counter) > self._counts[hint.file]]
        ):
            return None
        files = [hint.file for hint in followed]
        text = self.words.format(files=name_files(files), depth=max(hint.depth for hint in followed))
        return Effect(text, list(dict.fromkeys(file.probed.key for file in files)))

    def revert(self, changes: Sequence[Change]) -> list[str]:
        for change in changes:
            file: OpenFile = change.value.file
            file.probed.page.hint(file.place, self.spec.name, 0)
            del self._counts[file]
        return []


class Prefetch(Fadvise):
    """Reads ahead along a stride, or along the route that earlier runs took."""

    spec = _spec("prefetch")
    counter = "prefetches"
    words = "Prefetched {depth} reads ahead in {files}"

    def __init__(self, subject: Subject) -> None:
        super().__init__(subject)
        self.forecasts: dict[OpenFile, int] = {}
        """Which of its probe's forecasts each file has. One runs out, and so must be renewed often."""

    def _hint(self, signals: FileSignals, row: int, value: float) -> _Hint:
        depth = round(min(value, MAX_DEPTH)) if value >= 1 else DEFAULT_DEPTH
        return _Hint(
            signals.files[row], depth, signals.forecasts[row]() if row in signals.forecasts else None
        )

    def apply(self, changes: Sequence[Change]) -> Refusals:
        if files := [change.value.file for change in changes if is_on_lustre(change.value.file.path)]:
            text = (
                f"Prefetching may have no effect on {name_files(files)}: Lustre ignores it from version 2.15."
            )
            self.subject.note("lustre", text)
        return super().apply(changes)

    def _command(self, hint: _Hint) -> int:
        self.forecasts.pop(hint.file, None)
        taken = {number for file, number in self.forecasts.items() if file.probed is hint.file.probed}
        if hint.forecast is None or not (free := set(range(FORECASTS)) - taken):
            return hint.depth
        number = self.forecasts[hint.file] = min(free)
        steps = np.frombuffer(hint.forecast + bytes(8), "u8")  # a zero ends it
        hint.file.probed.page.forecasts[number][: len(steps)] = steps
        return hint.depth | (number + 1) << 16

    def revert(self, changes: Sequence[Change]) -> list[str]:
        for change in changes:
            self.forecasts.pop(change.value.file, None)
        return super().revert(changes)


class NoReadahead(Fadvise):
    """For files that are read at random."""

    spec = _spec("no_readahead")
    counter = "unprefetched"
    words = "Turned off read-ahead for {files}"


class DropBehind(Fadvise):
    """For files that are read once while memory is short."""

    spec = _spec("drop_behind")
    counter = "drops"
    words = "Dropped from the cache what had been streamed through {files}"
