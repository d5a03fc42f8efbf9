"""When a job's files are recorded, and when the rules see them."""

import math
from collections.abc import Iterable, Mapping
from functools import partial

from ....actuators.fadvise import Prefetch
from ....control.events import Evaluated
from ....control.rule_findings import RuleFindings
from ....core.records import File, Job, RouteModel
from ....rules.evaluator import Evaluation, Evaluator
from ....rules.model import RuleBase
from ....sensors.file_signals import FileSignals, name_files
from ....sensors.handles import Process
from ....sensors.probed import Probed
from ....sensors.probes import Probes
from ...outbox import Outbox
from ..recording import Recording
from ..steering import Steering
from .accounts import Accounts, accounts_of
from .observer import FileObserver
from .routes import Routes
from .unprobed import Unprobed

EVALUATION_SECONDS = 0.9
MIN_EVALUATION_SECONDS = 0.06
# An evaluation comes early when reads have stalled for this share of the time, and something might be done.
CONTENDED_STALL = 0.05
# Those grow rarer as the trouble lasts: they are this share of its age apart.
PATIENCE = 0.25
RECORD_SECONDS = 15.0


class FileWatch:
    """The schedule of one job's files."""

    def __init__(
        self,
        job: Job,
        base: RuleBase,
        probes: Probes,
        steering: Steering,
        recording: Recording,
        outbox: Outbox,
    ) -> None:
        self._job, self._probes, self._steering, self._recording = job, probes, steering, recording
        self._outbox, self._control = outbox, steering.controller.state
        self._evaluator = Evaluator(base, ["file"])
        self.findings = RuleFindings(self._evaluator, outbox)
        self._accounts = Accounts(outbox)
        self._routes = Routes(outbox)
        self._unprobed = Unprobed()
        self._observer = FileObserver(self._routes, job.started_clock)
        self.of_job: dict[str, float] = {}
        """The signals that are not a file's own, as last seen."""
        self._calm_at = math.inf
        self._stall_ns, self._record_due = 0, job.started_clock + RECORD_SECONDS

    def set_rules(self, base: RuleBase) -> None:
        self._evaluator = Evaluator(base, ["file"])
        self.findings.follow(self._evaluator)

    def use_routes(self, models: Mapping[str, RouteModel]) -> None:
        self._routes.models = self._routes.models or models

    def tick(self, now: float) -> None:
        """Call after reading the probes."""
        live = [probed for probed in self._probes.live.values() if probed.header.files_used]
        for probed in live:
            self._routes.follow(probed)
        seconds = now - self._observer.observed_at
        stall_ns = sum(probed.header.file_stall_ns for probed in live)
        stalled = self._may_act and stall_ns - self._stall_ns > CONTENDED_STALL * seconds * 1e9
        if not stalled and not self._hinting:
            self._calm_at, pause = now, EVALUATION_SECONDS
        else:
            self._calm_at = min(self._calm_at, now)
            pause = 0.0 if self._forecasting else min(PATIENCE * (now - self._calm_at), EVALUATION_SECONDS)
        if seconds >= max(pause, MIN_EVALUATION_SECONDS):
            self._stall_ns = stall_ns
            self._evaluate(now, self._observer.observe(now, live, self.of_job))
        if now >= self._record_due:
            self._record_due = now + max(RECORD_SECONDS, self._outbox.at(now) / 20)
            live_files = (file for probed in self._probes.live.values() for file in accounts_of(probed))
            self._accounts.record([*live_files, *self._unprobed.files()])

    def read_without_probe(self, processes: Iterable[Process]) -> None:
        self._unprobed.read(process for process in processes if process.pid not in self._probes.live)

    @property
    def _may_act(self) -> bool:
        return self._control.permissions.acting and not self._job.exact

    @property
    def _hinting(self) -> bool:
        return any(lease.actuator.spec.scope == "file" for lease in self._control.leases.live.values())

    @property
    def _forecasting(self) -> bool:
        prefetch = self._control.actuators[Prefetch.spec.name]
        return isinstance(prefetch, Prefetch) and bool(prefetch.forecasts)

    def _evaluate(self, now: float, signals: FileSignals) -> None:
        troubled = any(trigger.since for trigger in self._evaluator.triggers.values())
        if not (signals.files or troubled or self._hinting):
            return
        evaluation = self._evaluator.evaluate(signals)
        self._recording.reducer.add([signals.samples()] if signals.files else [])
        self.findings.update(evaluation, partial(_fields, evaluation))
        self._steering.send(now, Evaluated(self._evaluator, evaluation, "file", signals))

    def on_exit(self, probed: Probed) -> None:
        """Its process has ended, or the watch has."""
        self._observer.on_exit(probed)
        self._accounts.retire(files := list(accounts_of(probed)))
        self._routes.follow(probed)
        self._routes.on_exit(probed, {file.path for file in files if _irregular(file)})

    def close(self) -> None:
        self.findings.close()
        for probed in self._probes.live.values():
            self.on_exit(probed)
        self._accounts.record(self._unprobed.files())
        self._routes.close()
        self._unprobed.close()


def _irregular(file: File) -> bool:
    return 4 * file.reading.get("random", 0) > sum(file.reading.values())


def _fields(evaluation: Evaluation[FileSignals], output: str, _row: int) -> dict[str, str]:
    return {"files": name_files([evaluation.signals.files[i] for i in evaluation.firing[output]])}
