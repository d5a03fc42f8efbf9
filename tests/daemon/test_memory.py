"""Trials and memory by phase, on a simulated job."""

from trimtab.control.memory import INHERITED_TRUST
from trimtab.core.records import Action, ActionOutcome
from trimtab.daemon.agent.ledger import Ledger
from trimtab.daemon.outbox import Outbox
from trimtab.sensors.probes import Progress


def play(rate, lessons=(), seconds=900):
    """The action comes at 3.5 s. `rate` gives the steps a second, and the phase."""
    ledger, state, steps = Ledger(Outbox(0.0), 0.0, "seed"), {"on": False}, 0
    ledger.memory.inherit(lessons)
    action = Action("1", "spin", 3.5, "", "rules", [])
    for tick in range(1, 10 * seconds):
        now = tick / 10
        pace, phase = rate(now - 0.05, state["on"])
        steps += round(pace / 10)
        ledger.enter(phase, now - 0.1)
        ledger.note_progress(now, Progress(steps))
        if tick == 35:
            state["on"] = True
            ledger.begin(action, now)
            ledger.try_out(
                [action],
                ledger.rates(0, now),
                lambda on: state.update(on=on),
                lambda _: state.update(on=False),
            )
    return ledger, action, state["on"]


def phased(gain):
    def rate(time, on):
        # Progress is ten times slower in I/O, which ends just before the action.
        return (
            (300, "io") if (time + 1) % 1.8 < 0.7 or time < 3.3 else (3000 * (gain if on else 1), "compute")
        )

    return rate


def test_a_change_of_phase_is_no_gain():
    ledger, action, on = play(phased(1))
    assert (on, action.gain, ledger.memory.recall("compute", "spin")) == (False, 1, None)


def test_a_gain_is_measured_within_its_phase_and_remembered_for_it():
    ledger, action, on = play(phased(1.5))
    assert (on, round(action.gain, 2), action.remembered) == (True, 1.5, False)
    assert [ledger.memory.trust(phase, "spin") for phase in ("compute", "io")] == [1, 0]
    assert ActionOutcome("compute:spin", "compute", "spin", True, action.gain) in ledger.outbox.take_unsent()


def test_what_has_stopped_helping_is_forgotten():
    lessons = [ActionOutcome("compute:spin", "compute", "spin", True, 5.0)]
    assert play(phased(1), lessons, seconds=3)[0].memory.trust("compute", "spin") == INHERITED_TRUST
    ledger, action, on = play(phased(0.8), lessons)
    assert (action.remembered, on, ledger.memory.trust("compute", "spin")) == (True, False, 0)
