"""Holds one job to the baseline of its earlier runs."""

from collections.abc import Mapping

from ...control.detectors.baseline import differences, in_words
from ...core.records import Baseline, Finding, RunMeasures
from ..outbox import Outbox

KIND = "contract"


class Contract:
    """The finding that a run departs from its baseline, kept up to date."""

    def __init__(self, outbox: Outbox) -> None:
        self.baseline: Baseline | None = None
        self._outbox = outbox
        self._finding: Finding | None = None

    def check(self, values: Mapping[str, float], *, final: bool = False) -> None:
        """While the job runs, the finding changes only when another measure leaves its band."""
        if not self.baseline or not (found := differences(self.baseline, values, final=final)):
            return
        if final or not self._finding or len(found) > len(self._finding.differences):
            now = values["wall_seconds"]
            at, text = min(self._finding.at, now) if self._finding else now, in_words(self.baseline, found)
            self._finding = Finding(KIND, KIND, at, now, 0.0, found[0].degree, text, "", [], (), found)
            self._outbox.write(self._finding)

    def close(self, values: Mapping[str, float]) -> None:
        """For a job that ran to its end, and succeeded."""
        self.check(values, final=True)
        self._outbox.write(RunMeasures("", dict(values), departed=self._finding is not None))
