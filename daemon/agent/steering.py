"""Hands each of the rules' verdicts to the actuator that it names."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ...core.records import Job
from ...rules.model import ACTUATORS, Output
from ...sensors.demand import ThreadDemand
from ...sensors.handles import Thread
from ...sensors.probed import Probed, Site
from ...sensors.probes import Probes
from ..outbox import Outbox
from .controller import Controller, Evaluation
from .host import Host
from .ledger import Ledger
from .remedies.blas import LimitBlas
from .remedies.pins import Pins
from .remedies.remedy import Remedy
from .remedies.slicing import Slice
from .remedies.spin import StopSpin
from .remedies.teams import ShrinkTeams
from .remedies.tuning import Tuning

# The probes' lease, past the time at which it will next be renewed.
GRACE_SECONDS = 2.0
_ABILITIES = {
    "spin": "can_stop_spin",
    "threads": "can_shrink",
    "blas": "can_limit_blas",
    "slice": "can_slice",
}


class Steering:
    def __init__(
        self,
        job: Job,
        controller: Controller,
        outbox: Outbox,
        host: Host,
        probes: Probes,
        shrinkable: Callable[[Site], bool],
        uid: int | None,
    ) -> None:
        self.automatic = job.steer
        self.accepted: set[str] = set()
        """The outputs that a person lets act while the rest only advise."""
        self.other_outputs: dict[str, Output] = {}
        """Those of the rules that start the enlisted remedies."""
        self._job, self._probes = job, probes
        ledger = self.ledger = Ledger(outbox, job.started_clock, job.key)
        self.pins = Pins(job, controller, ledger, host, uid)
        self.spin = StopSpin(ledger, host)
        self.teams = ShrinkTeams(ledger, shrinkable)
        self.blas = LimitBlas(ledger, job)
        self.tuning = Tuning(ledger, probes)
        slicing = Slice(ledger, host.shared_runtime, job)
        self._remedies: dict[str, Remedy[ThreadDemand]] = {
            r.name: r for r in (self.spin, self.teams, self.blas, slicing)
        }
        self._all: list[Remedy[Any]] = list(self._remedies.values())
        self.obey(controller)
        self.could_act = False
        """Whether a remedy for contention stands ready, as of the last look."""

    def enlist(self, remedies: Iterable[Remedy[Any]]) -> None:
        """Those that other rules start and renew. They are read back and undone with the rest."""
        self._all += remedies

    def obey(self, controller: Controller) -> None:
        """Actions in force stay for as long as these rules renew them."""
        self._controller = self.pins.controller = controller
        actuators = (output.actuator or "" for output in controller.base.outputs.values())
        self._ruled = frozenset(name.removeprefix("knob.") for name in actuators if name.startswith("knob."))

    @property
    def acting(self) -> bool:
        return self.automatic or bool(self.accepted)

    def acceptable(self, outputs: Iterable[str]) -> list[str]:
        """Those that would act if they were allowed to."""
        known = self._controller.base.outputs | self.other_outputs
        idle = (name for name in outputs if not self.automatic and name not in self.accepted)
        return [name for name in idle if name in known and known[name].actuator]

    @property
    def measuring(self) -> bool:
        return self.ledger.measuring or self.tuning.searching

    def youngest_remedy(self) -> float | None:
        """When the latest of the rules' remedies that are in force began."""
        return max((r.began_at for r in self._remedies.values() if r.engaged and not r.by_user), default=None)

    def survey(self, crowd: ThreadDemand) -> None:
        """Tells the rules what could be done."""
        abilities = {name: remedy.signal(crowd) for name, remedy in self._remedies.items()}
        self.could_act = any(
            ability and not self._remedies[name].engaged for name, ability in abilities.items()
        )
        signals = {_ABILITIES[name]: ability for name, ability in abilities.items()}
        memory, phase = self.ledger.memory, self.ledger.phase
        signals |= {f"helped_{name}": memory.trust(phase, name) for name in ACTUATORS}
        crowd.signals.learn(signals | {"shrunk": float(self.teams.action is not None)})

    def follow(self, verdict: Evaluation, crowd: ThreadDemand, threads: Sequence[Thread]) -> None:
        """Renews, ends and takes actions as the verdict asks. `threads` are in its view's order."""
        controller, ledger, now = self._controller, self.ledger, verdict.view.end
        self.pins.renew(verdict, threads)
        for name, remedy in self._remedies.items():
            if remedy.engaged:
                remedy.follow(crowd, bool(controller.renewed(verdict, name)))
        if not self.acting or ledger.paused:
            return
        if not self.automatic:
            verdict = verdict._replace(
                firing={name: on for name, on in verdict.firing.items() if name in self.accepted}
            )
        self.pins.repair(verdict, threads)
        for output in verdict.firing:
            actuator, trigger = controller.base.outputs[output].actuator or "", controller.triggers[output]
            if not actuator or not trigger.rested(now, "job"):
                continue
            if not any(trigger.ready(now, key) for key in trigger.since):
                continue
            remedy, since = self._remedies.get(actuator), trigger.troubled_since
            if remedy and (remedy.engaged or not remedy.signal(crowd)):
                continue
            thread, _ = controller.strongest(verdict, output)
            decision = controller.explain(
                verdict, output, thread, ledger.outbox.new_key(), ledger.outbox.at(now)
            )
            if remedy:
                remedy.start(crowd, decision, since)
            elif actuator == "pin" or not self.tuning.set_by_rule(
                now, actuator.removeprefix("knob."), decision
            ):
                continue
            trigger.cool(now, ["job"])

    def tick(self, now: float, next_seconds: float) -> None:
        """Call after reading the probes, and again within `next_seconds`."""
        if self._probes.attached:
            self.ledger.note_progress(now, self._probes.progress())
            for probed in self._probes.live.values():
                probed.page.lease(next_seconds + GRACE_SECONDS)
            self.tuning.tick(now, may_search=self.automatic and not self._job.exact, ruled=self._ruled)
        for remedy in self._all:
            remedy.tick(now)

    def part_with(self, probed: Probed) -> None:
        for remedy in (self.spin, self.teams, self.blas):
            remedy.part_with(probed)

    def undo(self, now: float, because: str) -> int:
        """Undoes everything, and says how many actions that was."""
        count = len(self.ledger.in_force)
        self.accepted.clear()
        self.ledger.drop_trial()
        try:
            for remedy in self._all:
                remedy.stop(now, because)
            self.tuning.release_all(now, because)
        finally:
            self.pins.undo(now, because)
        return count
