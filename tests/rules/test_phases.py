from pathlib import Path

import msgspec
import numpy as np
import pytest
from hmmlearn.hmm import GaussianHMM
from hypothesis import given
from hypothesis import strategies as st

from trimtab.core.phases import PHASES
from trimtab.core.programs import program_of
from trimtab.core.records import Hmm
from trimtab.rules.phases import training
from trimtab.rules.phases.forward import ForwardFilter
from trimtab.rules.phases.general import GENERAL
from trimtab.rules.phases.timeline import Timeline
from trimtab.rules.phases.tracker import Seen, Tracker
from trimtab.rules.phases.training import CannotLearnError, train
from trimtab.sensors.activity import measures

# CPU, wait, system, blocked, I/O bytes, MPI time
SUMS = {
    "compute": [2, 0, 0, 0, 1e4, 0.2],
    "serial": [1, 0, 0, 0, 0, 0],
    "contended": [1, 1, 0, 0, 0, 0],
    "communication": [2, 0, 0, 0, 0, 1.9],
    "io": [0.1, 0, 0.1, 0.9, 0, 0],
    "waiting": [0.01, 0, 0, 0, 0, 0],
}


def activity(names, sums=SUMS, seed=0):
    table = np.array([sums[name] for name in names], float)
    return measures((table * np.random.default_rng(seed).normal(1, 0.03, table.shape)).T).T


def labels(model, values):
    tracker = Tracker(model)
    return [PHASES[tracker.update(["job"], row[:, None]).phase] for row in values]


@given(st.integers(0, 10**6), st.integers(1, 6), st.integers(1, 5))
def test_the_filter_gives_hmmlearns_forward_probabilities(seed, states, features):
    random, peer = np.random.default_rng(seed), GaussianHMM(states)
    peer.startprob_, peer.transmat_ = (
        random.dirichlet(np.ones(states)),
        random.dirichlet(np.full(states, 0.3), states),
    )
    peer.means_, peer.covars_ = (
        random.random((states, features)),
        (variances := 0.0025 + random.random((states, features)) ** 4),
    )
    parts = peer.startprob_, peer.transmat_, peer.means_, variances
    ours = ForwardFilter(Hmm(["compute"] * states, *(part.tolist() for part in parts)))
    values, expected = random.normal(0.5, 0.5, (12, features, 3)), ours.start[:, None]
    for tick, row in enumerate(values):
        expected = ours.ahead(found := ours.step(expected, ours.log_densities(row)))
        # With no later samples to look at, the last of hmmlearn's posteriors is the forward probability.
        theirs = [peer.predict_proba(values[: tick + 1, :, task])[-1] for task in range(3)]
        assert abs(found.T - theirs).max() < 1e-9


def test_missing_and_wild_values_leave_probabilities():
    ours = ForwardFilter(GENERAL)
    values = np.tile([np.nan, np.inf, 1e9], (ours.features, 1))
    found = ours.step(ours.start[:, None], ours.log_densities(values))
    assert np.allclose(found.sum(axis=0), 1)
    assert np.allclose(found[:, 0], ours.start)


@pytest.mark.parametrize("name", ["compute", "contended", "communication", "io", "waiting"])
def test_the_general_model_names_a_phase_within_two_ticks(name):
    for before in ("compute", "io", "waiting"):
        assert labels(GENERAL, activity([before] * 20 + [name] * 3))[-2:] == [name] * 2


def test_each_process_has_its_own_phase_as_they_come_and_go():
    tracker = Tracker(GENERAL)
    tracker.update(["job", "a", "b"], activity(["compute", "waiting", "compute"]).T)
    seen = tracker.update(["job", "b", "c"], activity(["compute", "compute", "io"]).T)
    assert [PHASES[phase] for phase in seen.rows] == ["compute", "compute", "io"]


def test_training_finds_the_states_their_names_and_their_order():
    order = ["serial", "compute", "io", "waiting"]
    script = np.repeat(order * 4, 10).tolist()
    model, states = train([activity(script, seed=seed) for seed in (1, 2)])
    assert (states, sorted(model.names[:states])) == (4, sorted(order))
    assert labels(model, activity(script, seed=3)) == script
    tracker = Tracker(model)
    following = [PHASES[tracker.update(["job"], row[:, None]).next_phase] for row in activity(script[:40])]
    assert following[5::10] == [*order[1:], order[0]]
    assert labels(model, activity(["compute"] * 5 + ["contended"] * 3))[-1] == "contended"


@pytest.mark.parametrize(
    ("computing", "saving"), [(3e7, 9e8), (0, 1e6)], ids=["streams its input", "saves little"]
)
def test_its_own_model_tells_apart_what_the_general_one_cannot(computing, saving):
    sums = {"compute": [1, 0, 0, 0, computing, 0], "io": [1, 0, 0.05, 0, saving, 0]}
    script = (["compute"] * 20 + ["io"] * 8) * 4
    assert len(set(labels(GENERAL, activity(script, sums)))) == 1
    assert labels(train([activity(script, sums, 1)])[0], activity(script, sums)) == script


@pytest.mark.parametrize("skipped", range(5))
def test_computing_and_waiting_are_not_merged_in_a_real_run(skipped):
    values = np.loadtxt(Path(__file__).with_name("phased.txt"))[skipped:]
    model, _ = train([values])
    found, busy, quiet = np.array(labels(model, values)), values[:, 0], values[:, 3] < 0.1
    assert set(found[quiet & (busy > 0.9)]) == {"compute"}
    assert set(found[quiet & (busy < 0.1)]) == {"waiting"}


def test_what_cannot_be_learned_says_why(monkeypatch):
    with pytest.raises(CannotLearnError, match="only 3 of"):
        train([activity(["compute"] * 3), np.empty(0)])
    with pytest.raises(CannotLearnError, match="constant"):
        train([np.ones((200, 6)), np.ones((100, 6))])
    monkeypatch.setattr(training.np, "diagonal", lambda array, **_: np.full(array.shape[:2], np.nan))
    with pytest.raises(CannotLearnError, match="the fit failed"):
        train([activity(["compute"] * 30 + ["io"] * 30)])


@pytest.mark.parametrize(
    "change",
    [{"start": [1.0]}, {"names": ["odd"] * 6}, {"variances": [[0.0] * 6] * 6}, {"means": [[1.0]] * 6}],
)
def test_a_damaged_model_is_refused(change):
    with pytest.raises(ValueError, match=r"."):
        Tracker(msgspec.structs.replace(GENERAL, **change))


def test_a_change_is_dated_to_when_it_happened_and_a_blip_is_left_out():
    written = {}
    timeline = Timeline(lambda phase: written.update({phase.key: phase}), iter("abc").__next__)
    # What the filter says, and what each tick looks like alone.
    for tick, (says, looks) in enumerate(zip("ccwccccciiii", "ccwccciiiiii", strict=True)):
        phase, alone = (PHASES.index({"c": "compute", "w": "waiting", "i": "io"}[x]) for x in (says, looks))
        timeline.add(tick / 5, (tick + 1) / 5, Seen(phase, 1, 0, alone, np.empty(0)), own=False)
    timeline.close(2.5)
    assert [(p.name, p.start, p.end) for p in written.values()] == [("compute", 0, 1.2), ("io", 1.2, 2.5)]


@pytest.mark.parametrize(
    ("command", "program"),
    [
        ("./app 3", "app"),
        ("taskset -c 0 mpirun --bind-to none -np 2 /bin/ls -in in.lj", "ls"),
        ("env A=/bin/b python3.11 -u dir/fit.py 3", "fit.py"),
        ("srun -n 4 --cpu-bind=cores python -m my.module", "my.module"),
        ("timeout 5 ./run.sh", "run.sh"),
        ("bash", "bash"),
    ],
)
def test_the_program_behind_a_command(command, program):
    assert program_of(command.split()) == program


def test_inline_code_is_its_own_program():
    assert (
        program_of(["python", "-c", "a"])
        == program_of(["python", "-c", "a", "1"])
        != program_of(["python", "-c", "b"])
    )
