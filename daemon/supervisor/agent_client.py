"""Hands a job to an agent (the local service, or else a private one) and stays in touch until it ends."""

import time
from collections.abc import Collection

import zmq

from ...actuators.journal import recover
from ...actuators.slice import resume_job
from ...core import clock, paths
from ...core.identity import read_task_stat
from ...core.messages import PROTOCOL_VERSION, Adopt, Adopted, Alert, Finish, Finished, Ping, Refused
from ...core.records import AnyRecord, Ending, Job, Note
from ...rules.model import RuleBase
from ...rules.shipped import shipped_rules
from ..transport.unix import UnixClient
from .private import STOP_SECONDS, PrivatePair, step_socket
from .probe_setup import ProbeSetup, service_folder
from .salvage import complete_run

# Silence is counted in checks, not timed, so that a suspended laptop does not look like a hung agent.
CHECK_SECONDS = 1.0
QUIET_CHECKS = 5
# So an agent has 20 s to answer. The time in which a private one only waits for a CPU does not count.
MAX_SILENT_CHECKS = 25
DYING_SECONDS = 0.02
SETTLE_SECONDS = 0.05
# How long a rank waits for another to start their step's agent.
STEP_SECONDS = 30.0
FAREWELL_SECONDS = 10.0


def _undo(key: str, *, own_journal: bool) -> None:
    """Undoes what an agent that has gone left in force."""
    resume_job(paths.user_runtime_folder(), key)
    recover(paths.runtime_folder(), key if own_journal else None)


def undo_when_abandoned(key: str, pair: Collection[int]) -> None:
    """After a monitor's death. Its private agent stops and undoes by itself, unless it has died too."""
    deadline = clock.now() + STOP_SECONDS
    while clock.now() < deadline and any(stat and not stat.exited for stat in map(read_task_stat, pair)):
        time.sleep(DYING_SECONDS)
    _undo(key, own_journal=bool(pair))
    paths.sweep(paths.runtime_folder())


def _has_status(record: AnyRecord) -> bool:
    return isinstance(record, Ending) and record.exit_code is not None


class AgentClient:
    """If the agent dies or hangs, this undoes its leases from the journal."""

    def __init__(self, rules: RuleBase | None, probe_setup: ProbeSetup | None = None) -> None:
        self._runtime, self._runs = paths.runtime_folder(), paths.runs_folder()
        paths.sweep(self._runtime)
        service = probe_setup.service if probe_setup else service_folder()
        probes, step = (probe_setup.listener, probe_setup.step) if probe_setup else (None, None)
        self.helpers: list[int] = []
        self._pair, self._own_store = None, service in (None, self._runtime)
        if service:
            address = service / paths.AGENT_DOOR
        elif step and not probes:
            address = step_socket(self._runtime, step)
        else:
            shared = paths.user_runtime_folder()
            pair = PrivatePair(
                self._runtime, shared, self._runs, rules or shipped_rules(shared), probes, step
            )
            address = pair.address
            self.helpers = [pair.agent.id, pair.aggregator.id]
            self._pair = None if step else pair
        if probes:
            probes.close()
        self._address = address
        self._line = UnixClient(address)
        self._patience = STEP_SECONDS if step else 0.0
        self._silent = 0
        self._check_due = clock.now() + CHECK_SECONDS
        self._finished: Finished | None = None
        self._failed_at = 0.0
        self.failure: str | None = None
        self.run_id: str | None = None
        self.alerts: list[str] = []
        """What the user should hear at once. The caller takes them out."""

    def settle(self) -> None:
        """Waits until its agent is up, and its aggregator has had a moment."""
        self._line.send(Ping())
        self._line.receive(STEP_SECONDS)
        time.sleep(SETTLE_SECONDS)

    def start(self, job: Job) -> None:
        self._job, deadline = job, clock.now() + self._patience
        while self._line.closed and clock.now() < deadline:
            time.sleep(0.02)
            self._line.close()
            self._line = UnixClient(self._address)
        self._line.send(Adopt(PROTOCOL_VERSION, job))

    @property
    def active(self) -> bool:
        return self._finished is None and self.failure is None

    @property
    def shared(self) -> bool:
        """Whether the job has become part of a scheduler's."""
        return self.run_id not in (None, self._job.key)

    def wait(self, *descriptors: int) -> bool:
        """Waits up to a second, and says whether one of the descriptors became readable."""
        poller = zmq.Poller()
        for source in (*descriptors, *([] if self._line.closed else [self._line.fileno()])):
            poller.register(source, zmq.POLLIN)
        seconds = DYING_SECONDS if self._line.closed else max(self._check_due - clock.now(), 0)
        ready = dict(poller.poll(int(1000 * seconds) + 1))
        refusal = self._hear()
        if clock.now() >= self._check_due:
            self._check_due = clock.now() + CHECK_SECONDS
            if self._silent < QUIET_CHECKS or not (self._pair and self._pair.agent_is_starved()):
                self._silent += 1
            if self._silent >= QUIET_CHECKS:
                self._line.send(Ping())
        if self.active and (failure := refusal or self._trouble()):
            self._hear()  # an agent that was asked to stop has said goodbye first
            if self._finished is None:
                self._fail(failure)
        return any(descriptor in ready for descriptor in descriptors)

    def _hear(self, seconds: float = 0.0) -> str | None:
        for message in self._line.receive(seconds):
            self._silent = 0
            match message:
                case Adopted(job=run_id):
                    self.run_id = run_id
                case Alert(text=text):
                    self.alerts.append(f"trimtab: {text}")
                case Finished():
                    self._finished = message
                case Refused(reason=reason):
                    return reason
        return None

    def _trouble(self) -> str | None:
        if self._silent > MAX_SILENT_CHECKS:
            return "its agent stopped answering"
        if self._pair:
            return self._pair.failure()
        return "its agent was killed" if self._line.closed else None

    def _fail(self, failure: str) -> None:
        self.failure, self._failed_at = failure, round(clock.now() - self._job.started_clock, 3)
        # If the aggregator is what failed, the agent can still undo, and tell what it found.
        if self._pair and self._pair.agent.alive() and self._silent <= MAX_SILENT_CHECKS:
            self._line.send(Finish(self._job.key, wait_for_store=False))
            deadline = clock.now() + FAREWELL_SECONDS
            while self._finished is None and not self._line.closed and clock.now() < deadline:
                self._hear(deadline - clock.now())
        elif not self._pair:
            self._line.send(Finish(self._job.key))
        self._stop_pair(force=True)
        _undo(self._job.key, own_journal=not self.shared)

    def _stop_pair(self, *, force: bool) -> None:
        if self._pair:
            self._pair.stop(force=force)
            self._pair = None

    def close(self) -> None:
        """A private agent stops, and undoes its changes."""
        self._stop_pair(force=False)
        self._line.close()

    def finish(self, ending: Ending | None) -> tuple[list[AnyRecord], bool | None]:
        """Ends the job's run. Gives the records for its summary, and whether the run is stored."""
        if self.active:
            self._line.send(Finish(self._job.key, ending))
        while self.active:
            self.wait()
        private = self._pair is not None
        self.close()
        if self.shared or not self._own_store:  # the run's file is not this process's to complete
            if self._finished and not self.failure:
                return self._finished.records, self._finished.stored
            return [Note("stopped", f"Trimtab stopped: {self.failure}."), *filter(None, [ending])], None
        finished = self._finished
        # An agent that was stopped has closed the run with sampled totals, not with these. And on a loaded
        # node a private agent may have answered before its aggregator had stored the run.
        if (
            finished
            and not self.failure
            and (ending is None or any(_has_status(record) for record in finished.records))
            and (finished.stored or not private)
        ):
            return finished.records, finished.stored
        told = finished.records if finished else None
        return complete_run(self._runs, self._job, told, ending, self.failure, self._failed_at)
