"""A made-up actuator. It sets what a core dump would hold, which outlives the agent as a CPU mask does."""

from pathlib import Path

import msgspec

from trimtab.actuators.base import Actuator, ActuatorSpec, Change, Effect
from trimtab.core.identity import TaskId


class Undo(msgspec.Struct):
    process: TaskId
    original: int


def _file(process):
    return Path(f"/proc/{process.id}/coredump_filter")


class Dumps(Actuator):
    spec = ActuatorSpec("dumps", ability="can_filter_dumps", setting="dumps", does="what a core dump holds")
    undo_type = Undo

    def __init__(self, subject):
        super().__init__(subject)
        self._originals = {}

    def _changes(self, value):
        processes = self.subject.tree.processes.values()
        for process in processes:
            self._originals.setdefault(process.id, int(_file(process.id).read_text(), 16))
        return [Change(p.id, value, p.key, p.rank, Undo(p.id, self._originals[p.id])) for p in processes]

    def plan(self, demand, request):
        return request.held or self._changes(1)

    def parse(self, text, ranks):
        return int(text)

    def plan_override(self, override, ranks, held):
        return held or self._changes(override.everyone)

    def apply(self, changes):
        for change in changes:
            _file(change.target).write_text(str(change.value))
        return {}

    def read_back(self, changes):
        tasks = [
            change.task for change in changes if int(_file(change.target).read_text(), 16) == change.value
        ]
        return Effect("Filtered its core dumps", tasks) if tasks else None

    @staticmethod
    def undo(records):
        for record in records:
            if record.process.alive():
                _file(record.process).write_text(str(record.original))
        return []
