import pytest

from trimtab.sensors.diagnosis.growth import MAX_POINTS, GrowthTracker

MIB = 2**20


def growth_of(mib_at, seconds, step=0.2):
    tracker = GrowthTracker()
    for tick in range(round(seconds / step)):
        tracker.add(tick * step, MIB * mib_at(tick * step))
    assert len(tracker._points) <= MAX_POINTS
    return tracker.growth()


@pytest.mark.parametrize(
    ("mib_at", "seconds", "step", "rate"),
    [
        (lambda t: 50 + 100 * t, 5, 0.2, 100),
        (lambda t: 4000 * min(t, 60) / 60 + 0.1 * t, 36000, 1, 0.1),
        (lambda t: 2 * t + 300 * (t % 7) / 7, 3000, 1, 2),
    ],
    ids=["fast", "slow, after loading", "under a collector's sawtooth"],
)
def test_a_leak_is_found_with_its_rate(mib_at, seconds, step, rate):
    assert growth_of(mib_at, seconds, step).bytes_per_second == pytest.approx(rate * MIB, rel=0.15)


@pytest.mark.parametrize(
    "mib_at",
    [lambda t: 100 * min(t, 20), lambda t: 900 * (t > 55), lambda t: 100 * (t % 7), lambda t: 500 + t / 10],
    ids=["loading", "one step", "a sawtooth", "a few MiB"],
)
def test_what_has_settled_is_not_growth(mib_at):
    assert growth_of(mib_at, 60) is None
