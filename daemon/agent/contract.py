"""Holds one job to the signature of its earlier runs."""

from collections.abc import Mapping

from ...core.records import Finding, Profile, Signature
from ...rules.contracts import differences, in_words
from ..logbook import Logbook

KIND = "contract"


class Contract:
    def __init__(self, logbook: Logbook) -> None:
        self.signature: Signature | None = None
        self._logbook = logbook
        self._finding: Finding | None = None

    def check(self, values: Mapping[str, float], *, final: bool = False) -> None:
        """While the job runs, the finding changes only when another measure leaves its band."""
        if not self.signature or not (found := differences(self.signature, values, final=final)):
            return
        if final or not self._finding or len(found) > len(self._finding.differences):
            now = values["wall_seconds"]
            at, text = min(self._finding.at, now) if self._finding else now, in_words(self.signature, found)
            self._finding = Finding(KIND, KIND, at, now, 0.0, found[0].degree, text, "", [], (), found)
            self._logbook.write(self._finding)

    def close(self, values: Mapping[str, float]) -> None:
        """For a job that ran to its end, and succeeded."""
        self.check(values, final=True)
        self._logbook.write(Profile("", dict(values), departed=self._finding is not None))
