"""Glances at a process's descriptors."""

from types import SimpleNamespace

from trimtab.sensors.diagnosis import small_files


class Process:
    pid, calls = 1, 0

    def io(self):
        self.calls += 1000
        return 0, 400 * self.calls, 0, self.calls


def test_a_few_empty_glances_are_chance_and_more_are_the_end(monkeypatch):
    caught = [("/data/1.json", 400)]
    monkeypatch.setattr(small_files, "GLANCE_SECONDS", 0)
    monkeypatch.setattr(small_files, "descriptors_of", lambda _: [0, 1, 2])
    monkeypatch.setattr(small_files, "open_files", lambda *_: [caught.pop()] if caught else [])
    at_once = SimpleNamespace(ready=lambda _: True, submit=lambda _, work: work())
    monkeypatch.setattr(small_files, "Inspector", lambda: at_once)
    sensor, process = small_files.SmallFiles(), Process()
    assert [sensor.update(age, 1, [process]) for age in range(6)] == [400_000] * 4 + [None] * 2
