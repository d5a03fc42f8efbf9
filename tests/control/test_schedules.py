"""The controller's promises, after every event of 10,000 seeded schedules."""

import random
from collections import Counter

import pytest
from simulated_control import RANKS, RULED_KNOB, SEARCHED_KNOB, TROUBLES, Process, SimulatedJob

from trimtab.control import events
from trimtab.core.errors import UserError

BATCHES, SCHEDULES, EVENTS = 10, 1000, 24
SETTINGS = {
    "pin": ["pin"], "spin": ["spin"], "threads": ["threads", "blas"],
    RULED_KNOB: [RULED_KNOB], SEARCHED_KNOB: [SEARCHED_KNOB],
}  # fmt: skip


class Schedule:
    """Draws events, and keeps its own account of what people have asked for."""

    def __init__(self, seed):
        self.chance = chance = random.Random(seed)
        exact = chance.random() < 0.25
        self.allow = chance.sample(
            ["slice"] if exact else ["threads", "shrink", "slice"], chance.randint(0, 1)
        )
        self.sim = SimulatedJob(seed, steer=chance.random() < 0.8, exact=exact, allow=self.allow)
        self.rules_have_acted = self.sim.job.steer
        self.reported = chance.random() < 0.4
        self.asked = 0
        self.standing = {}
        """For an actuator and a rank, a person's value that is known to have been applied."""
        self.overridden = set()

    def _ranks(self):
        return self.chance.sample(RANKS, self.chance.choice([0, 0, 1, 2]))

    def tick(self):
        phase = self.chance.choice(["compute"] * 9 + ["io"])
        for _ in range(self.chance.randint(1, 3)):
            seconds = self.chance.choice([0.1, 0.2, 0.2, 0.2, 3, 12])
            self.sim.tick(seconds, self.chance.choice([300, 1000]), phase, self.reported)

    def evaluate(self):
        wanted = {
            name: self._ranks() or RANKS for name in self.chance.sample(TROUBLES, self.chance.randint(0, 4))
        }
        self.sim.evaluate(self.chance.choice(["job", "job", "file"]), **wanted)

    def set(self):
        setting, ranks = self.chance.choice(list(SETTINGS)), self._ranks()
        text = self.chance.choice(["1", "2"] if setting == "pin" else ["1", "2", "auto"])
        sim, before = self.sim, dict(self.sim.world)
        try:
            sim.set(ranks, **{setting: text})
        except UserError:
            assert sim.job.exact and setting == "threads" and sim.world == before
            return
        self.asked += 1
        for name in SETTINGS[setting]:
            if name != "pin" and (sim.refusing or sim.journal.full):  # the other ranks are set anew
                self.standing = {key: value for key, value in self.standing.items() if key[0] != name}
            for rank in ranks or RANKS:
                self.standing.pop((name, rank), None)
                present = any(process.rank == rank for process in sim.processes)
                if text != "auto" and present and not sim.refusing and not sim.journal.full:
                    self.standing[name, rank] = "user", text

    def undo(self):
        ranks = self._ranks()
        self.sim.undo(ranks)
        self.asked += 1
        self.standing = {key: value for key, value in self.standing.items() if ranks and key[1] not in ranks}
        assert not [change for change in self.sim.world.values() if not ranks or change.rank in ranks]

    def switch_rules(self):
        on = self.sim.control.permissions.automatic = self.chance.random() < 0.7
        self.rules_have_acted |= on

    def come_or_go(self):
        sim, rank = self.sim, self.chance.choice(RANKS)
        if process := next((process for process in sim.processes if process.rank == rank), None):
            sim.processes.remove(process)
            sim.send(events.ProcessEnded(process))
            self.standing = {key: value for key, value in self.standing.items() if key[1] != rank}
        else:
            sim.processes.append(Process(rank))

    def reflex(self):
        spin = self.sim.control.actuators["spin"]
        changes = [
            c
            for c in spin._changes(lambda _: ("rules", 1), RANKS)
            if ("spin", c.target) not in self.sim.world
        ]
        self.sim.world |= {("spin", change.target): change for change in changes}
        self.sim.send(events.Reflex("spin", changes))

    def trouble(self):
        self.sim.refusing = self.chance.choice([0, 0, 0.5])
        self.sim.responsive = self.chance.random() < 0.7
        self.sim.journal.full = self.chance.random() < 0.2

    def check(self):
        sim, allowed = self.sim, {None, *self.allow, *(["threads"] if "shrink" in self.allow else [])}
        for (name, _), change in sim.world.items():
            spec = sim.control.actuators[name].spec
            assert change.undo is None or (name, change.undo) in sim.journal.entries
            if isinstance(change.value, tuple) and change.value[0] == "user":
                assert change.allowance in {"threads", *allowed}
                assert not (sim.job.exact and name in ("threads", "blas"))
            else:
                assert self.rules_have_acted
                assert {spec.allowance, change.allowance} <= allowed
                assert not sim.job.exact or name in ("pin", "spin", "slice")
        for (name, rank), value in self.standing.items():
            assert sim.world[name, (rank, None)].value == value

    def play(self):
        steps = [self.tick] * 6 + [self.evaluate] * 5 + [self.set] * 2
        steps += [self.undo, self.switch_rules, self.come_or_go, self.reflex, self.trouble]
        for _ in range(EVENTS):
            self.chance.choice(steps)()
            self.check()
        sim = self.sim
        sim.journal.full = False
        sim.send(events.Stop("the job ended"))
        assert (sim.world, sim.control.in_force, len(sim.answers)) == ({}, [], self.asked)
        for action in sim.actions:
            assert action.undone_at is not None or f"withdrawn: {action.actuator}" in sim.notes
        assert not sim.journal.entries
        return sim.actions


@pytest.mark.parametrize("batch", range(BATCHES))
def test_the_promises_hold_after_every_event(batch):
    seen = Counter()
    for seed in range(batch * SCHEDULES, (batch + 1) * SCHEDULES):
        try:
            seen.update((action.actuator, action.by) for action in Schedule(seed).play())
        except Exception as error:
            error.add_note(f"in the schedule with seed {seed}")
            raise
    assert {(name, "rules") for name in (*TROUBLES[:-1], RULED_KNOB)} <= seen.keys()
    assert {(name, "user") for names in SETTINGS.values() for name in names} <= seen.keys()
