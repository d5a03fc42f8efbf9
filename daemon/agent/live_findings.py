"""What the detectors find in a job while it runs, for its terminal view and its owner's stderr."""

from ...control.detectors import hangs, lost_time, memory
from ...control.detectors.base import RunTotals
from ...core.records import AnyRecord, Finding, Job, Kill, Memory, StackSamples, Stall, TimeSplit


class LiveFindings:
    """The detectors run only when somebody asks, or when a record brings bad news."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._records: dict[tuple[type, str], AnyRecord] = {}
        self._findings: list[Finding] | None = []
        self._alarmed = False
        self._said: set[str] = set()

    def note(self, record: AnyRecord) -> None:
        if isinstance(record, Memory | Kill | Stall | TimeSplit | StackSamples):
            self._records[type(record), record.key] = record
            self._findings = None
        in_danger = isinstance(record, Memory) and (
            record.oom_kills or (record.growth and record.growth.urgent)
        )
        self._alarmed |= bool(in_danger) or isinstance(record, Stall)

    def current(self, age: float) -> list[Finding]:
        if self._findings is None:
            run = RunTotals.of_records(self._job, self._records.values(), running=True)
            run.wall_seconds = age
            self._findings = [found for module in (memory, hangs, lost_time) for found in module.detect(run)]
        return self._findings

    def take_alerts(self, age: float) -> list[str]:
        """Each kind of fatal finding is said once."""
        if not self._alarmed:
            return []
        self._alarmed = False
        new = [finding for finding in self.current(age) if finding.fatal and finding.kind not in self._said]
        self._said.update(finding.kind for finding in new)
        return [finding.text for finding in new]
