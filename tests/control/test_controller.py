"""The life of an action, on a simulated job."""

import pytest
from simulated_control import RANKS, RULED_KNOB, SEARCHED_KNOB, SimulatedJob

from trimtab.control import events
from trimtab.control.memory import INHERITED_TRUST
from trimtab.control.outcomes import LOSS, NO_GAIN
from trimtab.core.errors import UserError
from trimtab.core.records import ActionOutcome


def play(sim, seconds, rate, **wanted):
    """`rate` gives the steps a second, and the phase, from the time and whether the spin is stopped."""
    for _ in range(round(10 * seconds)):
        sim.tick(0.1, *rate(sim.now + 0.05, sim.holds("spin")))
        sim.evaluate(since=sim.now - 0.5, **wanted)


def steady(gain):
    return lambda _, on: (3000 * (gain if on else 1), "compute")


def phased(gain):
    def rate(time, on):
        # Progress is ten times slower in I/O, which ends just before the action.
        return (300, "io") if (time + 1) % 1.8 < 0.7 or time < 3.3 else steady(gain)(time, on)

    return rate


def until_judged(rate, outcomes=()):
    sim = SimulatedJob()
    sim.control.outcomes.memory.inherit(outcomes)
    play(sim, 3.4, rate)
    play(sim, 0.1, rate, spin=RANKS)
    while sim.control.outcomes.on_trial:
        play(sim, 0.1, rate, spin=RANKS)
    return sim, sim.actions[0], sim.control.outcomes.memory


def test_a_change_of_phase_is_no_gain():
    sim, action, memory = until_judged(phased(1))
    assert (sim.world, action.gain, action.undone_because) == ({}, 1, NO_GAIN)
    assert memory.recall("compute", "spin") is None


def test_a_gain_is_measured_within_its_phase_and_remembered_for_it():
    sim, action, memory = until_judged(phased(1.5))
    assert (sim.holds("spin"), round(action.gain, 2), action.remembered) == (True, 1.5, False)
    assert [memory.trust(phase, "spin") for phase in ("compute", "io")] == [1, 0]
    assert ActionOutcome("compute:spin", "compute", "spin", True, action.gain) in sim.outbox.take_unsent()


def test_what_has_stopped_helping_is_forgotten():
    outcomes = [ActionOutcome("compute:spin", "compute", "spin", True, 5.0)]
    memory = SimulatedJob().control.outcomes.memory
    memory.inherit(outcomes)
    assert memory.trust("compute", "spin") == INHERITED_TRUST
    sim, action, memory = until_judged(phased(0.8), outcomes)
    assert (action.remembered, sim.world, memory.trust("compute", "spin")) == (True, {}, 0)


def test_a_loss_goes_at_once_and_is_not_tried_again_in_this_run_or_the_next():
    sim, action, _ = until_judged(steady(0.5))
    assert (action.undone_because, action.gain, action.is_loss) == (LOSS, 0.5, True)
    assert action.undone_at - action.at < 1.2
    play(sim, 100, steady(0.5), spin=RANKS)
    later = SimulatedJob()
    later.control.outcomes.memory.inherit(r for r in sim.outbox.take_unsent() if isinstance(r, ActionOutcome))
    play(later, 2, steady(0.5), spin=RANKS, pin=[0])
    assert [[action.actuator for action in run.actions] for run in (sim, later)] == [["spin"], ["pin"]]


def test_what_an_off_window_shows_begins_no_action_once_the_window_is_over():
    sim = SimulatedJob()
    play(sim, 1, steady(1.3))
    while not sim.control.outcomes.paused:
        play(sim, 0.1, steady(1.3), spin=RANKS)
    while sim.control.outcomes.paused:
        sim.tick(0.1, 3000)
    sim.evaluate(since=sim.now - 0.5, spin=RANKS, threads=RANKS)
    assert not sim.holds("threads")
    play(sim, 0.6, steady(1.3), spin=RANKS, threads=RANKS)
    assert sim.holds("threads")


def test_a_trial_that_a_later_action_interrupted_is_taken_up_again():
    sim = SimulatedJob()
    play(sim, 1, steady(0.5))
    play(sim, 0.1, steady(0.5), spin=RANKS)
    play(sim, 60, steady(0.5), spin=RANKS, threads=RANKS)
    assert (sim.actions[0].actuator, sim.actions[0].undone_because) == ("spin", LOSS)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {("threads", None)}),
        ({"allow": ["threads"]}, {("threads", None), ("threads", "threads"), ("blas", None)}),
        (
            {"allow": ["shrink"]},
            {("threads", None), ("threads", "threads"), ("threads", "shrink"), ("blas", None)},
        ),
        ({"exact": True}, set()),
    ],
)
def test_thread_counts_change_only_with_leave(options, expected):
    sim = SimulatedJob(**options)
    play(sim, 0.2, steady(1), threads=RANKS, blas=RANKS, spin=RANKS)
    assert {(name, change.allowance) for (name, _), change in sim.world.items()} == {
        ("spin", None),
        *expected,
    }
    assert ("allow threads" in sim.notes) == (not options)


@pytest.mark.parametrize("exact", [False, True])
def test_exact_keeps_rules_and_searches_from_the_knobs(exact):
    sim = SimulatedJob(exact=exact)
    for _ in range(10):
        sim.tick(reported=True)
    sim.evaluate(size=RANKS, pin=[0])
    assert (sim.holds("pin"), sim.holds(RULED_KNOB), sim.holds(SEARCHED_KNOB)) == (True, not exact, not exact)


def test_a_search_finds_the_best_value():
    sim = SimulatedJob()
    for _ in range(100):
        change = sim.world.get((SEARCHED_KNOB, (0, None)))
        sim.tick(rate=4000 if change and change.value == 3 else 1000, reported=True)
    (action,) = sim.actions
    assert (action.text, action.gain) == ("Tuned method to 3", 4)


def test_an_answer_waits_for_the_job_but_only_for_a_second():
    sim = SimulatedJob()
    sim.responsive = False
    sim.set(spin="off")
    sim.tick(0.9)
    assert not sim.answers
    sim.tick(0.1)
    assert sim.answers[0].lines[0].endswith("the job will take that at its next parallel region")
    sim.set(spin="off")
    sim.responsive = True
    sim.tick(0.1)
    assert "will take" not in sim.answers[1].lines[0]


def test_nothing_is_called_undone_until_the_job_shows_it():
    sim = SimulatedJob(steer=False)
    sim.set(spin="off")
    sim.responsive = False
    sim.undo()
    sim.tick(1)
    assert (sim.answers[1].lines[0][:17], sim.actions[0].undone_at) == ("Withdrew 1 action", None)
    sim.responsive = True
    sim.tick(1)
    assert sim.actions[0].undone_at == 2


def test_a_failed_undo_is_told_and_blocks_no_other(monkeypatch):
    sim = SimulatedJob(steer=False)
    sim.set(pin="1", spin="off")
    monkeypatch.setattr(sim.control.actuators["pin"], "revert", lambda _: 1 / 0)
    sim.undo()
    assert (sim.answers[1].ok, sim.holds("spin")) == (False, False)
    assert [action.undone_at for action in sim.actions] == [None, 0]
    assert "ZeroDivisionError" in sim.notes["undo"]


def test_no_journal_no_change():
    sim = SimulatedJob()
    sim.journal.full = True
    sim.set(pin="1")
    assert (sim.world, sim.actions, sim.answers[0].ok) == ({}, [], False)
    assert "journal cannot be written" in sim.answers[0].lines[0]


def test_a_wrong_setting_stops_the_whole_command():
    sim = SimulatedJob(exact=True)
    with pytest.raises(UserError, match="--exact"):
        sim.set(pin="1", threads="1")
    assert sim.world == {}


def test_a_moved_thread_rests_and_its_lease_lasts_while_it_is_wanted():
    sim = SimulatedJob()
    for seconds, wanted, actions, held in ((1.9, [0], 1, True), (9.9, [], 1, True), (0.3, [], 1, False)):
        for _ in range(round(10 * seconds)):
            sim.tick(rate=0)
            sim.evaluate(pin=wanted)
        assert (len(sim.actions), sim.holds("pin")) == (actions, held)


@pytest.mark.parametrize("steer", [True, False])
def test_a_reflex_is_recorded_or_taken_back(steer):
    sim = SimulatedJob(steer=steer)
    sim.tick()
    changes = sim.control.actuators["spin"]._changes(lambda _: ("rules", 1), RANKS)
    sim.world |= {("spin", change.target): change for change in changes}
    sim.send(events.Reflex("spin", changes))
    assert (sim.holds("spin"), len(sim.actions), sim.control.outcomes.on_trial) == (steer, steer, steer)
