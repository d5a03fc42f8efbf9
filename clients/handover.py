"""Hands a job to an agent (the local service, or else a private one) and stays in touch until it ends."""

import contextlib
import os
import socket

import zmq

from ..actuators.pinning import recover
from ..actuators.slices import resume_job
from ..core import clock, paths
from ..core.errors import UserError
from ..core.identity import TaskId
from ..core.messages import PROTOCOL_VERSION, Adopt, Adopted, Finish, Finished, Ping, Refused
from ..core.records import Action, AnyRecord, Ending, Finding, Job, Note
from ..daemon import sockets
from ..daemon.private import PrivatePair
from ..rules.model import RuleBase
from ..rules.shipped import shipped_rules
from ..store.reader import Run
from ..store.writer import STORE_ERRORS, RunWriter

# Silence is counted in checks, not timed, so that a suspended laptop does not look like a hung agent.
CHECK_SECONDS = 1.0
QUIET_CHECKS = 5
MAX_SILENT_CHECKS = 10


class Handover:
    """If the agent dies or hangs, this undoes its leases from the journal."""

    def __init__(self, rules: RuleBase | None, probes: socket.socket | None = None) -> None:
        self._runtime, self._runs = paths.runtime_folder(), paths.runs_folder()
        sockets.sweep(self._runtime)
        service = sockets.service_endpoint(self._runtime, "agent")
        self._pair = None
        if not sockets.listening(service):
            shared = paths.user_runtime_folder()
            self._pair = PrivatePair(
                self._runtime, shared, self._runs, rules or shipped_rules(shared), probes
            )
        if probes:
            probes.close()
        self.helpers = [self._pair.agent.id, self._pair.aggregator.id] if self._pair else []
        self._socket = sockets.connect(self._pair.control if self._pair else service, queue=True)
        self._agent: TaskId | None = None
        self._silent, self._check_due = 0, clock.now() + CHECK_SECONDS
        self._finished: Finished | None = None
        self._failed_at = 0.0
        self.failure: str | None = None

    def start(self, job: Job) -> None:
        self._job = job
        sockets.send(self._socket, Adopt(PROTOCOL_VERSION, job))

    @property
    def active(self) -> bool:
        return self._finished is None and self.failure is None

    def wait(self, *descriptors: int) -> bool:
        """Waits up to a second, and says whether one of the descriptors became readable."""
        poller = zmq.Poller()
        for source in (self._socket, *descriptors):
            poller.register(source, zmq.POLLIN)
        ready = dict(poller.poll(int(1000 * max(self._check_due - clock.now(), 0)) + 1))
        refusal = self._hear()
        if clock.now() >= self._check_due:
            self._silent, self._check_due = self._silent + 1, clock.now() + CHECK_SECONDS
            if self._silent >= QUIET_CHECKS:
                sockets.send(self._socket, Ping())
        if self.active and (failure := refusal or self._trouble()):
            self._hear()  # an agent that was asked to stop has said goodbye first
            if self._finished is None:
                self._fail(failure)
        return any(descriptor in ready for descriptor in descriptors)

    def _hear(self) -> str | None:
        for _, message in sockets.drain(self._socket):
            self._silent = 0
            match message:
                case Adopted(agent=agent):
                    self._agent = agent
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
        return "its agent was killed" if self._agent and not self._agent.alive() else None

    def _fail(self, failure: str) -> None:
        self.failure, self._failed_at = failure, round(clock.now() - self._job.started_clock, 3)
        # If the aggregator is what failed, the agent can still undo, and tell what it found.
        if self._pair and self._pair.agent.alive() and self._silent <= MAX_SILENT_CHECKS:
            sockets.send(self._socket, Finish(self._job.key, wait_for_store=False))
            while self._finished is None and self._socket.poll(2000):
                self._hear()
        elif not self._pair:
            sockets.send(self._socket, Finish(self._job.key))
        self._stop_pair(force=True)
        resume_job(paths.user_runtime_folder(), self._job.key)
        recover(self._runtime, self._job.key)

    def _stop_pair(self, *, force: bool) -> None:
        if self._pair:
            self._pair.stop(force=force)
            self._pair = None

    def finish(self, ending: Ending | None, *descriptors: int) -> tuple[list[AnyRecord], bool]:
        """Ends the job's run. Gives the records for its summary, and whether the run is stored."""
        if self.active:
            sockets.send(self._socket, Finish(self._job.key, ending))
        while self.active:
            if self.wait(*descriptors):
                os.read(descriptors[0], 4096)
        self._stop_pair(force=False)
        self._socket.close(linger=0)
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
