import pytest

from trimtab.daemon.agent.calm import Calm


def after(seconds, cpus, traffic=lambda _: 0):
    calm, used, moved = Calm(0.0), 0.0, 0.0
    for tick in range(1, 10 * seconds + 1):
        used, moved = used + cpus(tick / 10) / 10, moved + traffic(tick / 10) / 10
        calm.note(tick / 10, used, moved)
    return calm.lasts(seconds)


@pytest.mark.parametrize("cpus", [0, 2, 256])
def test_steady_work_is_calm_after_a_few_seconds(cpus):
    def wavering(time):
        return cpus * (1 + 0.05 * (round(10 * time) % 2))

    assert (after(3, wavering), after(6, wavering)) == (False, True)


def test_a_moment_with_no_cpu_does_not_end_the_calm():
    assert after(20, lambda time: 0 if time == 18 else 2)


def test_a_change_of_work_ends_the_calm_within_two_seconds():
    assert not after(20, lambda time: 2 if time < 18 else 1)
    assert not after(20, lambda _: 2, lambda time: 0 if time < 18 else 1e8)
    assert after(20, lambda _: 2, lambda time: 0 if time < 18 else 1e5)
