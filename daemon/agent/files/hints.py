"""Hints about files, which the probe passes to the kernel. None can change what is read or written."""

from typing import ClassVar

from ....core.text import series
from ....probe.page import FORECASTS
from ....rules.evaluator import Evaluation, Evaluator
from ....sensors.probed import Probed
from ..ledger import Ledger
from ..remedies.remedy import Remedy
from .routes import Routes
from .sight import FileSight, Opened

DEFAULT_DEPTH = 16
MAX_DEPTH = 1024


def name_files(rows: list[Opened]) -> str:
    return series(list(dict.fromkeys(row.path for row in rows)), 3)


class Hint(Remedy[Evaluation[FileSight]]):
    """One action covers all the files that the rules want it for. Its name is that of its command."""

    linger_seconds = 1.5
    relieves = "files"
    ended = "its files no longer called for it"
    counter: ClassVar[str]
    """The probe counts there how often it has followed the hint."""
    words: ClassVar[str]

    def __init__(self, ledger: Ledger, judge: Evaluator) -> None:
        super().__init__(ledger)
        self.judge = judge
        self._orders: dict[Opened, int] = {}
        self._wanted_at_by_file: dict[Opened, float] = {}
        self._counts: dict[Opened, int] = {}

    def wanted(self, verdict: Evaluation[FileSight]) -> dict[int, str]:
        """Rows, each with the output that calls for this hint there."""
        outputs = self.judge.base.outputs
        return {
            i: name for name, on in verdict.firing.items() if outputs[name].actuator == self.name for i in on
        }

    def ability(self, scene: Evaluation[FileSight], /) -> float:
        return 1.0

    def order(self, verdict: Evaluation[FileSight], row: int, output: str) -> int:
        return 1

    def plan(self, scene: Evaluation[FileSight], /) -> None:
        now = scene.view.end
        for i, output in self.wanted(scene).items():
            row = scene.view.rows[i]
            self._orders[row], self._wanted_at_by_file[row] = self.order(scene, i, output), now
            self._counts.setdefault(row, row.count(self.counter))
        for row in [row for row, then in self._wanted_at_by_file.items() if now - then > self.linger_seconds]:
            self._drop(row)

    def send(self, on: bool) -> None:
        for row, order in self._orders.items():
            row.probed.page.hint(row.place, self.name, order * on)

    def read_back(self) -> tuple[str, list[str]] | None:
        if rows := [row for row, before in self._counts.items() if row.count(self.counter) > before]:
            text = self.words.format(
                files=name_files(rows), depth=max(self._orders[row] & 0xFFFF for row in rows)
            )
            return text, list(dict.fromkeys(row.probed.key for row in rows))
        return None

    def _drop(self, row: Opened) -> None:
        row.probed.page.hint(row.place, self.name, 0)
        del self._orders[row], self._wanted_at_by_file[row], self._counts[row]

    def part_with(self, probed: Probed) -> None:
        for row in [row for row in self._orders if row.probed is probed]:
            self._drop(row)

    def forget(self) -> None:
        for row in list(self._orders):
            self._drop(row)


class Prefetch(Hint):
    name, counter, words = "prefetch", "prefetches", "Prefetched {depth} reads ahead in {files}"

    def __init__(self, ledger: Ledger, judge: Evaluator, routes: Routes) -> None:
        super().__init__(ledger, judge)
        self._routes = routes

    @property
    def forecasting(self) -> bool:
        """A forecast runs out, and so must be renewed often."""
        return any(order >> 16 for order in self._orders.values())

    def order(self, verdict: Evaluation[FileSight], row: int, output: str) -> int:
        chosen = self.judge.base.outputs[output].depth
        depth = self.judge.value(verdict, chosen, row) if chosen else DEFAULT_DEPTH
        depth = round(min(depth, MAX_DEPTH)) if depth >= 1 else DEFAULT_DEPTH
        opened, state = verdict.view.rows[row], verdict.view.states[row]
        taken = {
            order >> 16
            for other, order in self._orders.items()
            if other.probed is opened.probed and other != opened
        }
        if state is None or not (free := set(range(1, FORECASTS + 1)) - taken):
            return depth
        steps, forecast = self._routes.forecast(*opened, state), opened.probed.page.forecasts[min(free) - 1]
        forecast[: len(steps)], forecast[len(steps)] = steps, 0
        return depth | min(free) << 16


class NoReadahead(Hint):
    name, counter, words = "no_readahead", "unprefetched", "Turned off read-ahead for {files}"


class DropBehind(Hint):
    name, counter, words = (
        "drop_behind",
        "drops",
        "Dropped from the cache what had been streamed through {files}",
    )
