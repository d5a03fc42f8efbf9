"""Carries out the controller's instructions on a job, and hands it their replies. It decides nothing."""

import contextlib
import logging
from collections import deque
from collections.abc import Callable, Sequence
from itertools import count

from ...actuators.base import Subject
from ...actuators.catalogue import ACTUATORS
from ...actuators.journal import Journal, JournalEntry
from ...actuators.knob import PREFIX, SetKnob
from ...control import events
from ...control.answers import READ_BACK_SECONDS
from ...control.controller import Controller
from ...control.events import Event, Instruction
from ...core.records import Action, Note
from ...core.text import counted
from ..outbox import Outbox

log = logging.getLogger(__name__)

# The probes' lease, past the time at which it will next be renewed.
GRACE_SECONDS = 2.0


class Steering:
    """The thin loop around one job's controller. An actuator that fails keeps no other from being undone."""

    def __init__(self, subject: Subject, outbox: Outbox, journal: Journal) -> None:
        self._subject, self._outbox, self._journal = subject, outbox, journal
        self.controller = Controller(
            subject.job, [kind(subject) for kind in ACTUATORS.values()], outbox.new_key
        )
        if threads := subject.job.quota_threads:
            text = f"Sized thread pools to the CPU quota, {counted(threads, 'thread')} each,"
            outbox.write(Action(outbox.new_key(), "threads", 0.0, text, "rules", []))
        self._journalled: Sequence[JournalEntry] = []
        self._tickets = count()
        self.callers: dict[int, Callable[[events.Answer], None]] = {}
        """Who gets the answer to each ticket."""

    def send(self, now: float, event: Event) -> None:
        waiting, faults = deque([event]), []
        while waiting:
            for instruction in self.controller.handle(now, waiting.popleft()):
                try:
                    if reply := self._carry_out(now, instruction):
                        waiting.append(reply)
                except Exception as error:
                    faults.append(error)
        if isinstance(event, events.Stop):
            self._tidy_journal([])
        if faults:
            raise faults[0]

    def ask(self, now: float, event: Callable[[int], Event], caller: Callable[[events.Answer], None]) -> int:
        """A person's command, made from its ticket. `caller` gets the answer, now or within a second."""
        ticket = next(self._tickets)
        self.callers[ticket] = caller
        self._lease_probes(READ_BACK_SECONDS)
        try:
            self.send(now, event(ticket))
        except BaseException:
            self.callers.pop(ticket, None)
            raise
        return ticket

    def find_knobs(self) -> None:
        actuators = self.controller.state.actuators
        for probed in self._subject.probes.live.values():
            for knob in probed.knobs.values():
                if PREFIX + knob.name not in actuators:
                    actuators[PREFIX + knob.name] = SetKnob(self._subject, knob)

    def tick(self, now: float, next_seconds: float) -> None:
        """Call after reading the probes, and again within `next_seconds`."""
        probes, controller = self._subject.probes, self.controller
        if probes.attached:
            self._lease_probes(next_seconds)
            self.find_knobs()
            for name, actuator in controller.state.actuators.items():
                if actuator.spec.has_reflex and (
                    changes := actuator.reflex(controller.rules.armed(actuator, now))
                ):
                    self.send(now, events.Reflex(name, changes))
        self.send(now, events.Progressed(probes.progress() if probes.attached else None))

    def _lease_probes(self, seconds: float) -> None:
        for probed in self._subject.probes.live.values():
            probed.page.lease(seconds + GRACE_SECONDS)

    def _carry_out(self, now: float, instruction: Instruction) -> Event | None:
        match instruction:
            case events.Apply():
                return self._apply(instruction)
            case events.Revert():
                return self._revert(instruction)
            case events.Renew(actuator, changes):
                if actuator.renew(now, changes):
                    self._tidy_journal(self.controller.state.leases.journal(), altered=True)
            case events.Check(lease, actuator, changes):
                return events.ReadBack(lease, actuator.read_back(changes) if changes else None)
            case events.CheckUndone(lease, actuator, changes):
                return events.Restored(lease, not changes or actuator.restored(changes))
            case events.Write(Note(key=key, text=text)):
                self._outbox.note(key, text)
            case events.Write(record):
                self._outbox.write(record)
            case events.Answer():
                self.callers.pop(instruction.ticket)(instruction)
        return None

    def _apply(self, instruction: events.Apply) -> events.Applied:
        lease, actuator, changes, journal = instruction
        try:
            if any(change.undo is not None for change in changes):
                self._journal.write(journal)
                self._journalled = journal
        except OSError as error:
            reason = f"the undo journal cannot be written ({error.strerror})"
            return events.Applied(lease, dict.fromkeys((change.target for change in changes), reason))
        try:
            return events.Applied(lease, actuator.apply(changes))
        except Exception as error:
            log.exception("cannot apply %s", actuator.spec.name)
            self._revert(events.Revert(*instruction))
            return events.Applied(lease, dict.fromkeys((c.target for c in changes), f"it failed ({error!r})"))

    def _revert(self, instruction: events.Revert) -> events.Reverted:
        lease, actuator, changes, journal = instruction
        try:
            failures = actuator.revert(changes) if changes else []
        except Exception as error:
            log.exception("cannot undo %s", actuator.spec.name)
            failures = [f"{actuator.spec.name} failed ({error!r})"]
        self._tidy_journal(journal)
        return events.Reverted(lease, failures)

    def _tidy_journal(self, entries: Sequence[JournalEntry], *, altered: bool = False) -> None:
        # What is on disk already covers every change made, so a full disk here loses nothing vital.
        if altered or entries != self._journalled:
            with contextlib.suppress(OSError):
                self._journal.write(entries)
                self._journalled = entries
