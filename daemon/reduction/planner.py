"""From one job's frames to the plans for its agents. `take` is quick; `review` may run on another thread."""

from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from ...core.frames.decoder import Decoder, is_replay
from ...core.messages import Plan
from ...core.records import Grouping, Outlier, TaskClass
from ...core.samples import Floats
from .classes import Classes
from .outliers import MIN_CLASSMATES, OutlierFinder
from .projection import Projection
from .recent import Recent, RecentTicks, Snapshot, line_up
from .stream import PLANNED_SCOPES

# What a job's record keeps of the tasks that have ended, and of its outliers.
MAX_DEPARTED = 4096
MAX_OUTLIERS = 1024

Due = dict[str, tuple[Snapshot, Floats]]
"""By scope."""


class Review(NamedTuple):
    """What one window of one scope showed."""

    window: RecentTicks
    plans: dict[str, Plan]
    """By node, for those whose plan has changed."""
    grouping: Grouping | None
    """If it has changed."""
    outliers: list[str]
    """The tasks that have left their class, and not yet come back."""


class _Scope:
    """The classes, metrics and plans of one scope."""

    def __init__(self, name: str, job: str) -> None:
        self.classes, self.projection = Classes(), Projection()
        self.sent: dict[str, Plan] = {}
        self._name, self._job = name, job
        self._strays = OutlierFinder()
        self._version = 0
        self._labels: dict[str, int] = {}
        self._departed: dict[str, int] = {}
        self._outliers: dict[str, Outlier] = {}
        self._told: object = None

    def review(self, window: RecentTicks, thorough: bool, final: bool) -> Review:
        classes, before = self.classes, self.classes.clusterings
        classes.review(window, chain=thorough, final=final)
        self.projection.review(
            window, classes.members(), afresh=classes.clusterings > before, pursue=thorough
        )
        outliers = [*classes.outliers, *self._lone_strays(window)]
        state = (
            classes.tasks,
            classes.labels.tobytes(),
            classes.representatives,
            self.projection.chosen,
            outliers,
        )
        changed, self._told = state != self._told, state
        plans = self._plans(window, outliers) if changed or window.nodes.keys() - self.sent.keys() else {}
        start, end = (round(time, 3) for time in window.times[[0, -1]].tolist())
        for task in dict.fromkeys([*outliers, *window.promoted]):
            if task in self._outliers or len(self._outliers) < MAX_OUTLIERS:
                changed = True
                self._outliers[task] = Outlier(
                    task, self._outliers.get(task, Outlier(task, start, end)).at, end
                )
        return Review(window, plans, self._grouping() if changed else None, classes.outliers)

    def _lone_strays(self, window: RecentTicks) -> list[str]:
        """An agent finds its own outliers, but only among enough classmates."""
        labels = self.classes.labels
        lone = [
            rows.start + np.flatnonzero(np.bincount(labels[rows] + 1)[labels[rows] + 1] < MIN_CLASSMATES)
            for rows in (window.nodes.values() if len(window.nodes) > 1 else ())
            if rows.stop > rows.start
        ]
        if len(rows := np.concatenate([labels[:0], *lone])) < MIN_CLASSMATES or not window.metrics:
            return []
        known = np.isin([window.tasks[i] for i in rows], window.promoted).astype(np.int64)
        grains = np.maximum(window.grains, 2.02 * window.bounds.max(axis=0))
        found = self._strays.find(window.values[:, rows], grains, labels[rows], known)
        return [window.tasks[rows[i]] for i in found]

    def _plans(self, window: RecentTicks, outliers: list[str]) -> dict[str, Plan]:
        plans, chosen = {}, self.projection.chosen
        representatives, outlying = set(self.classes.representatives.values()), set(outliers)
        for node, rows in window.nodes.items():
            tasks, labels = window.tasks[rows], self.classes.labels[rows].tolist()
            usual = next((label for label, _ in Counter(labels).most_common() if label >= 0), 0)
            pairs = zip(tasks, labels, strict=True)
            plan = Plan(
                self._job, self._name, 0, chosen, usual,
                [task[len(node) :] for task in tasks if task in representatives],
                {task[len(node) :]: label for task, label in pairs if label not in (usual, -1)},
                [task[len(node) :] for task in tasks if task in outlying],
            )  # fmt: skip
            if plan != self.sent.get(node):
                self.sent[node], plans[node] = plan, replace(plan, version=self._version + 1)
        self._version += bool(plans)
        return plans

    def _grouping(self) -> Grouping:
        classes = self.classes
        labels = {
            task: label
            for task, label in zip(classes.tasks, classes.labels.tolist(), strict=True)
            if label >= 0
        }
        departed = [pair for pair in (self._departed | self._labels).items() if pair[0] not in labels]
        self._labels, self._departed = labels, dict(departed[-MAX_DEPARTED:])
        members: dict[int, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
        for ended, known in enumerate((labels, self._departed)):
            for task, label in known.items():
                members[label][ended].append(task)
        listed = [
            TaskClass(label, classes.representatives.get(label), *members[label]) for label in sorted(members)
        ]
        return Grouping(
            self._name, listed, self.projection.chosen, [*self._outliers.values()], classes.clusterings
        )


class Planner:
    """A node is named by what goes before its tasks' keys, to make them unique in the job."""

    def __init__(self, job: str) -> None:
        self._job = job
        self._decoders: dict[str, dict[int, Decoder | None]] = defaultdict(dict)
        self._recent: dict[str, Recent] = defaultdict(Recent)
        self._scopes: dict[str, _Scope] = {}

    def add(self, node: str, zero: float, stream: int, frame: bytes) -> int:
        """Gives how many values that decoded. Raises ValueError for a damaged frame."""
        decoders = self._decoders[node]
        decoder = decoders[stream] if stream in decoders else decoders.setdefault(stream, Decoder())
        if decoder and not is_replay(frame) and (block := decoder.decode(frame)):
            if block.layout.scope in PLANNED_SCOPES:
                self._recent[block.layout.scope].add(node, block, zero)
            else:
                decoders[stream] = None
            return block.values.size
        return 0

    def rejoin(self, node: str) -> None:
        """Its last plan may never have reached it."""
        for scope in list(self._scopes.values()):
            scope.sent.pop(node, None)

    def remove(self, node: str) -> None:
        self._decoders.pop(node, None)
        for recent in self._recent.values():
            recent.remove(node)

    def take(self, *, final: bool = False) -> Due:
        return {scope: due for scope, recent in self._recent.items() if (due := recent.take(final=final))}

    @np.errstate(all="ignore")
    def review(self, due: Due, *, thorough: bool, final: bool = False) -> dict[str, Review]:
        """Only a `thorough` review may load scikit-learn."""
        reviews = {}
        for name in list(due):
            if (window := line_up(*due.pop(name))).tasks:
                if name not in self._scopes:
                    self._scopes[name] = _Scope(name, self._job)
                reviews[name] = self._scopes[name].review(window, thorough, final)
        return reviews

    @np.errstate(all="ignore")
    def review_ending(self, due: Due) -> dict[str, Review]:
        """A scope that has its classes keeps them, since a job's last moments are not typical."""
        kept = {
            name: Review(line_up(*due.pop(name)), {}, None, self._scopes[name].classes.outliers)
            for name in due.keys() & self._scopes.keys()
        }
        return kept | self.review(due, thorough=False, final=True)
