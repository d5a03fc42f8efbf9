"""When a job's files are looked at and recorded, and what follows from each look."""

import math
from collections.abc import Iterable, Mapping
from functools import partial

from ....core.records import File, Job, RouteModel
from ....rules.evaluator import Evaluation, Evaluator
from ....rules.model import RuleBase
from ....sensors.handles import Process
from ....sensors.probed import Probed
from ....sensors.probes import Probes
from ...findings import Findings
from ..recording import Recording
from ..steering import Steering
from .accounts import Accounts, accounts_of
from .hints import DropBehind, Hint, NoReadahead, Prefetch, name_files
from .routes import Routes
from .sight import FileSight, Looker
from .unprobed import Unprobed

LOOK_SECONDS = 0.9
MIN_LOOK_SECONDS = 0.06
# A look comes early when reads have stalled for this share of the time, and something might be done.
STIRRING_STALL = 0.05
# Those looks grow rarer as the trouble lasts: they are this share of its age apart.
PATIENCE = 0.25
RECORD_SECONDS = 15.0


class FileWatch:
    def __init__(
        self, job: Job, base: RuleBase, probes: Probes, steering: Steering, recording: Recording
    ) -> None:
        self._job, self._probes, self._steering, self._recording = job, probes, steering, recording
        ledger = steering.ledger
        self._outbox, self._judge = ledger.outbox, Evaluator(base, ["file"])
        self.findings = Findings(self._judge, self._outbox)
        self._accounts, self._routes, self._unprobed = (
            Accounts(self._outbox),
            Routes(self._outbox),
            Unprobed(),
        )
        self._looker = Looker(self._routes, job.started_clock)
        self._prefetch = Prefetch(ledger, self._judge, self._routes)
        self._hints: list[Hint] = [
            self._prefetch,
            NoReadahead(ledger, self._judge),
            DropBehind(ledger, self._judge),
        ]
        steering.other_outputs = self._judge.base.outputs
        steering.enlist(self._hints)
        self.of_job: dict[str, float] = {}
        """The signals that are not a file's own, as last seen."""
        self._calm_at = math.inf
        self._stall_ns, self._record_due = 0, job.started_clock + RECORD_SECONDS

    def obey(self, base: RuleBase) -> None:
        self._judge = Evaluator(base, ["file"])
        self.findings.follow(self._judge)
        self._steering.other_outputs = self._judge.base.outputs
        for hint in self._hints:
            hint.judge = self._judge

    def brief(self, models: Mapping[str, RouteModel]) -> None:
        self._routes.models = self._routes.models or models

    def tick(self, now: float) -> None:
        """Call after reading the probes."""
        live = [probed for probed in self._probes.live.values() if probed.header.files_used]
        for probed in live:
            self._routes.follow(probed)
        seconds, stall_ns = now - self._looker.looked_at, sum(probed.header.file_stall_ns for probed in live)
        stirring = self._may_act and stall_ns - self._stall_ns > STIRRING_STALL * seconds * 1e9
        if not stirring and not any(hint.engaged for hint in self._hints):
            self._calm_at, pause = now, LOOK_SECONDS
        else:
            self._calm_at = min(self._calm_at, now)
            pause = 0.0 if self._prefetch.forecasting else min(PATIENCE * (now - self._calm_at), LOOK_SECONDS)
        if seconds >= max(pause, MIN_LOOK_SECONDS):
            self._stall_ns = stall_ns
            self._judge_files(self._looker.look(now, live, self.of_job))
        if now >= self._record_due:
            self._record_due = now + max(RECORD_SECONDS, self._outbox.at(now) / 20)
            live_files = (file for probed in self._probes.live.values() for file in accounts_of(probed))
            self._accounts.record([*live_files, *self._unprobed.files()])

    def look_without_probe(self, processes: Iterable[Process]) -> None:
        self._unprobed.look(process for process in processes if process.pid not in self._probes.live)

    @property
    def _may_act(self) -> bool:
        return self._steering.acting and not self._job.exact

    def _judge_files(self, sight: FileSight) -> None:
        stirring = any(trigger.since for trigger in self._judge.triggers.values())
        if not (sight.rows or stirring or any(hint.engaged for hint in self._hints)):
            return
        verdict, ledger = self._judge.judge(sight), self._steering.ledger
        self._recording.reducer.add([sight.trail()] if sight.rows else [])
        self.findings.update(verdict, partial(_fields, verdict))
        for hint in self._hints:
            if hint.engaged:
                hint.follow(verdict, bool(hint.wanted(verdict)))
            elif self._may_act and not (ledger.measuring or ledger.paused) and hint.signal(verdict):
                self._start(hint, verdict)

    def _start(self, hint: Hint, verdict: Evaluation[FileSight]) -> None:
        now, outbox = verdict.view.end, self._outbox
        for output in dict.fromkeys(hint.wanted(verdict).values()):
            trigger = self._judge.triggers[output]
            if (self._steering.automatic or output in self._steering.accepted) and trigger.rested(now, "job"):
                row, _ = self._judge.strongest(verdict, output)
                decision = self._judge.explain(verdict, output, row, outbox.new_key(), outbox.at(now))
                hint.start(verdict, decision, trigger.troubled_since)
                trigger.cool(now, ["job"])
                return

    def part_with(self, probed: Probed) -> None:
        """Its process has ended, or the watch has."""
        for hint in self._hints:
            hint.part_with(probed)
        self._looker.part_with(probed)
        self._accounts.retire(files := list(accounts_of(probed)))
        self._routes.follow(probed)
        self._routes.part_with(probed, {file.path for file in files if _irregular(file)})

    def close(self) -> None:
        self.findings.close()
        for probed in self._probes.live.values():
            self.part_with(probed)
        self._accounts.record(self._unprobed.files())
        self._routes.close()
        self._unprobed.close()


def _irregular(file: File) -> bool:
    return 4 * file.reading.get("random", 0) > sum(file.reading.values())


def _fields(verdict: Evaluation[FileSight], output: str, _row: int) -> dict[str, str]:
    return {"files": name_files([verdict.view.rows[i] for i in verdict.firing[output]])}
