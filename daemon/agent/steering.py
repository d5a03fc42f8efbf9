"""Carries out the pinning that the rules or a person ask for, and records each action."""

from collections.abc import Callable, Sequence
from pathlib import Path

from ...actuators.journal import Journal, Lease
from ...actuators.pinning import LEASE_SECONDS, Pin, Pinner
from ...actuators.placement import NOISE, POLICIES, cpu_order
from ...actuators.turns import take_turn
from ...core.cpulist import name_cpus, parse_cpulist
from ...core.errors import UserError
from ...core.identity import TaskId
from ...core.records import Action, Job
from ...core.text import counted
from ...core.topology import Topology
from ...sensors.handles import Thread
from .controller import Controller, Verdict
from .findings import MAX_NAMED_TASKS
from .logbook import Logbook
from .wording import name_threads

# How long after an action its effect on waiting is read.
SETTLE_SECONDS = 1.0
# Past this many, a job gets no more automatic actions: something is moving its threads back.
MAX_ACTIONS = 10000


def _precedence(thread: Thread) -> tuple[int, int, int, int, int]:
    process = thread.process
    return process.rank or 0, process.id.start_ticks, process.pid, thread.stat.start_ticks, thread.tid


def _pin(action: str, thread: Thread, mask: frozenset[int], via: int | None = None) -> Pin:
    return Pin(action, thread.process.id, TaskId(thread.tid, thread.stat.start_ticks), mask, via)


class Steering:
    def __init__(
        self, job: Job, controller: Controller, logbook: Logbook, runtime: Path, shared: Path
    ) -> None:
        self.automatic = job.steer
        self.pinner = Pinner(Journal(runtime, job.key), job.cpus)
        self._controller, self._logbook, self._shared = controller, logbook, shared
        self._in_force: dict[str, Action] = {}
        self._settling: list[tuple[Action, float, float]] = []
        """Each with the time, and the job's total wait, when it was taken."""
        self._refused: set[str] = set()
        self._pinned_by_user = False
        self._taken = 0

    def follow(self, verdict: Verdict, threads: Sequence[Thread], wait_seconds: float) -> None:
        """Renews, expires and takes out leases as the verdict asks. `threads` are in its view's order."""
        now = verdict.view.end
        if self.pinner.leases:
            self.pinner.renew(
                {threads[i].tid for i in self._controller.renewed(verdict)}, now + LEASE_SECONDS
            )
            self._settle(now, wait_seconds)
        outputs = self._controller.base.outputs
        wanted = any(outputs[name].actuator for name in verdict.firing)
        if wanted and self.automatic and not self._pinned_by_user and self._taken < MAX_ACTIONS:
            self._repair(verdict, threads, wait_seconds)

    def expire(self, now: float) -> None:
        if self.pinner.leases:
            self._release(now, "it was no longer needed", lambda lease: (lease.expires or now) < now)

    def _repair(self, verdict: Verdict, threads: Sequence[Thread], wait_seconds: float) -> None:
        view, logbook = verdict.view, self._logbook
        self._refused &= set(view.keys)
        order = sorted(range(len(threads)), key=lambda i: _precedence(threads[i]))
        plan = self._controller.plan(verdict, order, self._refused)
        if plan is None or not take_turn(self._shared, view.start, view.end):
            return
        output, moves = plan
        pins = [_pin(logbook.new_key(), threads[move.runner], move.mask, move.cpu) for move in moves]
        errors = self.pinner.apply(pins, view.end + LEASE_SECONDS)
        self._controller.acted(verdict, output, [move.runner for move in moves])
        self._taken += len(moves)
        busy = [
            thread for thread, runner in zip(threads, view.runners(), strict=True) if runner.demand > NOISE
        ]
        at, wait = logbook.at(view.end), round(float(view.column("wait").sum()), 3)
        for move, pin, error in zip(moves, pins, errors, strict=True):
            thread = threads[move.runner]
            what = f"{name_threads([thread], busy)} to CPU {move.cpu}"
            if error:
                self._refused.add(thread.key)
                logbook.note(f"refused: {error}", f"Could not move {what}: {error}.")
                continue
            logbook.write(self._controller.explain(verdict, output, move.runner, pin.action, at))
            action = Action(
                pin.action, "pin", at, f"Moved {what}", "rules", [thread.key], pin.action, wait_before=wait
            )
            self._begin(action)
            self._settling.append((action, view.end, wait_seconds))

    def _begin(self, action: Action) -> None:
        self._in_force[action.key] = action
        self._logbook.write(action)

    def _settle(self, now: float, wait_seconds: float) -> None:
        for action, then, waited in self._settling:
            action.wait_after = round(max(wait_seconds - waited, 0) / (now - then), 3)
            self._logbook.write(action)
        self._settling = [entry for entry in self._settling if now - entry[1] < SETTLE_SECONDS]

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

    def pin(self, now: float, setting: str, plan: Sequence[tuple[Thread, frozenset[int]]]) -> str:
        """A person's setting. It overrides the rules until it is undone."""
        key = self._logbook.new_key()
        errors = self.pinner.apply([_pin(key, thread, mask) for thread, mask in plan], None)
        pinned = [thread.key for (thread, _), error in zip(plan, errors, strict=True) if not error]
        problem = next(filter(None, errors), "the job has no threads left")
        if not pinned:
            raise UserError(f"nothing was pinned: {problem}")
        self._pinned_by_user = True
        where = f"({setting})" if setting in POLICIES else f"to {name_cpus(plan[0][1])}"
        text = f"Pinned {counted(len(pinned), 'thread')} {where}"
        if len(pinned) < len(plan):
            text += f", but not {len(plan) - len(pinned)} more ({problem})"
        self._begin(Action(key, "pin", self._logbook.at(now), text, "user", pinned[:MAX_NAMED_TASKS]))
        return text

    def undo(self, now: float, because: str) -> int:
        """Undoes everything, and says how many actions that was."""
        self._pinned_by_user = False
        return self._release(now, because, lambda _: True)

    def _release(self, now: float, because: str, chosen: Callable[[Lease], bool]) -> int:
        ended, failures = self.pinner.release(chosen)
        for failure in failures[:1]:
            self._logbook.note("undo", f"Undo was incomplete: {failure}.")
        keys = {lease.action for lease in ended}
        for key in keys:
            action = self._in_force.pop(key)
            action.undone_at, action.undone_because = self._logbook.at(now), because
            self._logbook.write(action)
        self._settling = [entry for entry in self._settling if entry[0].key not in keys]
        return len(keys)
