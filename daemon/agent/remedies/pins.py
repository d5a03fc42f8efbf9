"""Carries out the pinning that the rules or a person ask for."""

from collections.abc import Callable, Collection, Sequence
from functools import partial

from ....actuators.journal import Journal, Lease
from ....actuators.pinning import LEASE_SECONDS, Pin, Pinner
from ....actuators.placement import NOISE, POLICIES, cpu_order
from ....actuators.turns import take_turn
from ....core import clock
from ....core.cpulist import name_cpus, parse_cpulist
from ....core.errors import UserError
from ....core.identity import TaskId
from ....core.records import Action, Job
from ....core.text import counted
from ....core.topology import Topology
from ....sensors.handles import Thread
from ....sensors.thread_names import name_threads
from ...findings import MAX_NAMED_TASKS
from ..controller import Controller, Evaluation, runners
from ..host import Host
from ..ledger import NO_GAIN, Ledger


def _precedence(thread: Thread) -> tuple[int, int, int, int, int]:
    process = thread.process
    return process.rank or 0, process.id.start_ticks, process.pid, thread.stat.start_ticks, thread.tid


def _pin(action: str, thread: Thread, mask: frozenset[int], via: int | None = None) -> Pin:
    return Pin(action, thread.process.id, TaskId(thread.tid, thread.stat.start_ticks), mask, via)


class Pins:
    def __init__(self, job: Job, controller: Controller, ledger: Ledger, host: Host, uid: int | None) -> None:
        self.pinner = Pinner(Journal(host.runtime, job.key), job.cpus, uid)
        self.controller, self._ledger, self._outbox = controller, ledger, ledger.outbox
        self._shared = host.shared_runtime
        self._refused: set[str] = set()
        self._pinned_by_user = False

    def renew(self, verdict: Evaluation, threads: Sequence[Thread]) -> None:
        if self.pinner.leases:
            wanted = {threads[i].tid for i in self.controller.renewed(verdict, "pin")}
            self.pinner.renew(wanted, verdict.view.end + LEASE_SECONDS)

    def expire(self, now: float) -> None:
        if self.pinner.leases:
            self._release(now, "it was no longer needed", lambda lease: (lease.expires or now) < now)

    def repair(self, verdict: Evaluation, threads: Sequence[Thread]) -> None:
        view, outbox, controller = verdict.view, self._outbox, self.controller
        wanted = any(controller.base.outputs[name].actuator == "pin" for name in verdict.firing)
        if not wanted or self._pinned_by_user or not self._ledger.rested("pin", view.end):
            return
        self._refused &= set(view.keys)
        order = sorted(range(len(threads)), key=lambda i: _precedence(threads[i]))
        plan = controller.plan(verdict, order, self._refused)
        if plan is None or not take_turn(self._shared, view.start, view.end):
            return
        output, moves = plan
        before = self._ledger.rates(controller.triggers[output].troubled_since, view.end)
        pins = [_pin(outbox.new_key(), threads[move.runner], move.mask, move.cpu) for move in moves]
        errors = self.pinner.apply(pins, view.end + LEASE_SECONDS)
        controller.acted(verdict, output, [move.runner for move in moves])
        busy = [
            thread for thread, runner in zip(threads, runners(view), strict=True) if runner.demand > NOISE
        ]
        at, wait = outbox.at(view.end), round(float(view.column("wait").sum()), 3)
        taken: dict[Pin, Action] = {}
        for move, pin, error in zip(moves, pins, errors, strict=True):
            thread = threads[move.runner]
            what = f"{name_threads([thread], busy)} to CPU {move.cpu}"
            if error:
                self._refused.add(thread.key)
                outbox.note(f"refused: {error}", f"Could not move {what}: {error}.")
                continue
            outbox.write(controller.explain(verdict, output, move.runner, pin.action, at))
            taken[pin] = Action(
                pin.action, "pin", at, f"Moved {what}", "rules", [thread.key], pin.action,
                finding=output, wait_before=wait,
            )  # fmt: skip
            self._ledger.begin(taken[pin], view.end)
        if taken:
            keys = {pin.action for pin in taken}
            reject = partial(self._release, because=NO_GAIN, chosen=lambda lease: lease.action in keys)
            self._ledger.try_out(list(taken.values()), before, partial(self._switch, list(taken)), reject)

    def _switch(self, pins: Sequence[Pin], on: bool) -> None:
        if not on:
            keys = {pin.action for pin in pins}
            self.pinner.release(lambda lease: lease.action in keys)
            return
        errors = self.pinner.apply(pins, (now := clock.now()) + LEASE_SECONDS)
        for pin, error in zip(pins, errors, strict=True):
            if error:
                self._ledger.end([pin.action], now, error)

    def plan_pin(
        self,
        setting: str,
        threads: Sequence[Thread],
        busy: Sequence[Thread],
        given: frozenset[int],
        topology: Topology,
    ) -> list[tuple[Thread, frozenset[int]]]:
        """A policy gives each busy thread a CPU of its own; a list is the mask of every thread."""
        if setting in POLICIES:
            order = cpu_order(setting, topology, given)
            chosen = sorted(busy or threads, key=_precedence)
            return [(thread, frozenset({order[i % len(order)]})) for i, thread in enumerate(chosen)]
        if not setting[:1].isdecimal():
            raise UserError(f"pin takes {', '.join(POLICIES)} or a CPU list such as 0-3, not '{setting}'")
        mask = parse_cpulist(setting)
        if outside := mask - given:
            raise UserError(f"the job was not given {name_cpus(outside)}; choose among {name_cpus(given)}")
        return [(thread, mask) for thread in threads]

    def pin(self, now: float, setting: str, plan: Sequence[tuple[Thread, frozenset[int]]], whose: str) -> str:
        """A person's setting. It overrides the rules until it is undone."""
        self._ledger.drop_trial()
        key = self._outbox.new_key()
        errors = self.pinner.apply([_pin(key, thread, mask) for thread, mask in plan], None)
        pinned = [thread.key for (thread, _), error in zip(plan, errors, strict=True) if not error]
        problem = next(filter(None, errors), "the job has no threads left")
        if not pinned:
            raise UserError(f"nothing was pinned: {problem}")
        self._pinned_by_user = True
        # The earlier leases stay, for their heirs' sake, but an action that is wholly overridden is over.
        leases = self.pinner.leases
        standing = {lease.action for lease in {lease.thread: lease for lease in leases}.values()}
        self._ledger.end({lease.action for lease in leases} - standing, now, "a person set it again")
        where = f"({setting})" if setting in POLICIES else f"to {name_cpus(plan[0][1])}"
        text = f"Pinned {counted(len(pinned), 'thread')}{whose} {where}"
        if len(pinned) < len(plan):
            text += f", but not {len(plan) - len(pinned)} more ({problem})"
        self._ledger.begin(
            Action(key, "pin", self._outbox.at(now), text, "user", pinned[:MAX_NAMED_TASKS]), now
        )
        return text

    def undo(self, now: float, because: str) -> None:
        self._pinned_by_user = False
        self._release(now, because, lambda _: True)

    def undo_for(self, now: float, because: str, tids: Collection[int]) -> None:
        self._ledger.drop_trial()
        self._release(now, because, lambda lease: lease.thread.id in tids)
        self._pinned_by_user &= bool(self.pinner.leases)

    def _release(self, now: float, because: str, chosen: Callable[[Lease], bool]) -> None:
        ended, failures = self.pinner.release(chosen)
        for failure in failures[:1]:
            self._outbox.note("undo", f"Undo was incomplete: {failure}.")
        left = {lease.action for lease in self.pinner.leases}
        self._ledger.end({lease.action for lease in ended} - left, now, because)
