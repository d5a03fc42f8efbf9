"""Hands a job to an agent (the local service, or else a private one) and stays in touch until it ends."""

import contextlib
import os
import time

import zmq

from ...actuators.pinning import recover
from ...actuators.slices import resume_job
from ...core import clock, paths
from ...core.errors import UserError
from ...core.messages import PROTOCOL_VERSION, Adopt, Adopted, Finish, Finished, Ping, Refused
from ...core.records import Action, AnyRecord, Ending, Finding, Job, Note
from ...rules.model import RuleBase
from ...rules.shipped import shipped_rules
from ...store.reader import Run
from ...store.writer import STORE_ERRORS, RunWriter
from ..transport.unix import UnixClient
from .private import PrivatePair, step_door
from .probe_setup import ProbeSetup, service_folder

# Silence is counted in checks, not timed, so that a suspended laptop does not look like a hung agent.
CHECK_SECONDS = 1.0
QUIET_CHECKS = 5
MAX_SILENT_CHECKS = 10
DYING_SECONDS = 0.02
SETTLE_SECONDS = 0.05
# How long a rank waits for another to start their step's agent.
STEP_SECONDS = 10.0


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
            door = service / paths.AGENT_DOOR
        elif step and not probes:
            door = step_door(self._runtime, step)
        else:
            shared = paths.user_runtime_folder()
            pair = PrivatePair(
                self._runtime, shared, self._runs, rules or shipped_rules(shared), probes, step
            )
            door, self.helpers, self._pair = (
                pair.door,
                [pair.agent.id, pair.aggregator.id],
                None if step else pair,
            )
        if probes:
            probes.close()
        self._door, self._line, self._patience = door, UnixClient(door), STEP_SECONDS if step else 0.0
        self._silent, self._check_due = 0, clock.now() + CHECK_SECONDS
        self._finished: Finished | None = None
        self._failed_at = 0.0
        self.failure: str | None = None
        self.run_id: str | None = None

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
            self._line = UnixClient(self._door)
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
            self._silent, self._check_due = self._silent + 1, clock.now() + CHECK_SECONDS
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
            deadline = clock.now() + 2
            while self._finished is None and not self._line.closed and clock.now() < deadline:
                self._hear(deadline - clock.now())
        elif not self._pair:
            self._line.send(Finish(self._job.key))
        self._stop_pair(force=True)
        resume_job(paths.user_runtime_folder(), self._job.key)
        recover(self._runtime, None if self.shared else self._job.key)

    def _stop_pair(self, *, force: bool) -> None:
        if self._pair:
            self._pair.stop(force=force)
            self._pair = None

    def finish(self, ending: Ending | None, *descriptors: int) -> tuple[list[AnyRecord], bool | None]:
        """Ends the job's run. Gives the records for its summary, and whether the run is stored."""
        if self.active:
            self._line.send(Finish(self._job.key, ending))
        while self.active:
            if self.wait(*descriptors):
                os.read(descriptors[0], 4096)
        self._stop_pair(force=False)
        self._line.close()
        if self.shared or not self._own_store:  # the run's file is not this process's to complete
            if self._finished and not self.failure:
                return self._finished.records, self._finished.stored
            return [Note("stopped", f"Trimtab stopped: {self.failure}."), *filter(None, [ending])], None
        # An agent that was stopped has closed the run with sampled totals, not with these.
        if self._finished and not self.failure and (ending is None or ending in self._finished.records):
            return self._finished.records, self._finished.stored
        return self._salvage(ending)

    def _salvage(self, ending: Ending | None) -> tuple[list[AnyRecord], bool]:
        """Completes the run's file directly, after the agent or the aggregator has dropped out."""
        writer = RunWriter(self._runs, self._job)
        records: list[AnyRecord] = []
        if self._finished:
            records = [
                record for record in self._finished.records if not (ending and isinstance(record, Ending))
            ]
        elif writer.path.exists():
            with contextlib.suppress(UserError), Run(writer.path) as run:
                records = [*run.records(Finding), *run.records(Action), *run.records(Note)]
        for record in records:
            if isinstance(record, Action) and record.undone_at is None:
                record.undone_at, record.undone_because = self._failed_at, "trimtab failed"
        if self.failure:
            text = f"Trimtab stopped at {self._failed_at:.1f} s, and undid its changes: {self.failure}."
            records = [
                *(r for r in records if not (isinstance(r, Note) and r.key == "stopped")),
                Note("stopped", text),
            ]
        records += [ending] if ending else []
        writer.add_records(records)
        with contextlib.suppress(*STORE_ERRORS):
            writer.commit()
        return records, writer.path.exists()
