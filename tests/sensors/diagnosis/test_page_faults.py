"""The bytes that a process faults in."""

from types import SimpleNamespace

from trimtab.sensors.diagnosis import faults


class Process:
    stat = None


def test_huge_pages_stay_counted_when_small_faults_could_explain_the_kernels_time(monkeypatch):
    monkeypatch.setattr(faults, "fault_seconds", lambda: 3e-6)
    sensor, process, sizes = faults.Faults(), Process(), []
    for step in range(1, 7):
        monkeypatch.setattr(faults, "read_once", lambda _, step=step: b"thp_fault_alloc %d\n" % (500 * step))
        process.stat = SimpleNamespace(
            system_ticks=10 + 6 * step, minor_faults=18000 * step, major_faults=0, resident_pages=10000
        )
        sizes.append(sensor.update([process], 0.2).refaulted_bytes)
    assert sizes[2:] == [18000 * faults.PAGE_BYTES + 500 * faults.HUGE_PAGE_BYTES] * 4
