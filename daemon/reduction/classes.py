"""One job's classes of tasks, kept up to date window by window.

Each window, every task is only checked against its class's centre. A class is clustered again when some of
its tasks keep missing, and two classes merge when their centres keep meeting.
"""

from collections import Counter

import numpy as np

from ...core.frames.bits import Ints
from ...core.samples import Floats
from .partition import SAMPLE_TASKS, centre, distances, evenly, misfits, partition, spread_limits
from .recent import RecentTicks

MAX_CLASSES = 32
MIN_TICKS = 3
SPLIT_WINDOWS = 2
MERGE_WINDOWS = 3
# Classes merge only when well within the limits at which they split.
MERGE_MISFIT = 0.75
# In grains. Tasks that differ by less are alike, however finely they are recorded.
LEAST_LIMIT = 1.25
# An outlier has left a class that it had kept to for some windows, with under a fifth of its classmates.
SETTLED_WINDOWS = 2
OUTLIER_SHARE = 0.2

_TASK = np.dtype([("label", int), ("misses", int), ("settled", int), ("allowance", float), ("outlier", bool)])


class Classes:
    """The classes of alike tasks in one scope, as they change."""

    def __init__(self) -> None:
        self.tasks: list[str] = []
        self.clusterings = 0
        self.representatives: dict[int, str] = {}
        self._state = np.zeros(0, _TASK)
        self._next_label = 0
        self._meetings: Counter[tuple[int, int]] = Counter()

    @property
    def labels(self) -> Ints:
        """-1 for a task with too little data so far."""
        return self._state["label"]

    @property
    def outliers(self) -> list[str]:
        return [self.tasks[i] for i in np.flatnonzero(self._state["outlier"])]

    def members(self) -> dict[int, Ints]:
        return {
            label: np.flatnonzero(self.labels == label)
            for label in sorted(set(self.labels.tolist()))  # np.unique would load numpy.ma
            if label >= 0
        }

    def review(self, window: RecentTicks, *, chain: bool, final: bool) -> None:
        """In the `final` window, every task gets a class."""
        self._follow(window.tasks)
        state, self._values = self._state, window.values
        if not window.metrics:
            state["label"] = 0
            self._elect(np.zeros(len(state)))
            return
        loose = window.bounds.max(axis=0)
        self._floors = np.maximum(
            1.01 * (window.bounds + loose), (LEAST_LIMIT * window.grains).astype(np.float32)
        )
        ticks = sum(~np.isnan(np.fmax.reduce(tick, axis=1)) for tick in window.values)
        seen = np.asarray(ticks) >= (1 if final else MIN_TICKS)
        self._centres: dict[int, Floats] = {}
        self._limits: dict[int, Floats] = {}
        misfit = np.full(len(state), np.inf)
        for label, members in self.members().items():
            if (rows := members[seen[members]]).size:
                misfit[rows] = self._measure(label, rows)
        judged = seen & (state["label"] >= 0)
        missed = judged & (misfit > state["allowance"])
        state["misses"][judged] = ((state["misses"] + 1) * missed)[judged]
        state["settled"] += judged & ~missed

        for label in sorted(set(state["label"][state["misses"] >= SPLIT_WINDOWS].tolist())):
            # A task that has missed only once may be back next time.
            rows = np.flatnonzero(seen & (state["label"] == label) & (state["misses"] != 1))
            if rows.size:
                self._split(label, rows, misfit, chain)
        if (new := np.flatnonzero(seen & (state["label"] < 0))).size:
            self._welcome(new, misfit, chain)
        self._merge()
        if final and (state["label"] < 0).any():
            state["label"][state["label"] < 0] = self._new_label()
        self._elect(misfit)
        del self._values, self._floors

    def _follow(self, tasks: list[str]) -> None:
        if tasks != self.tasks:
            position = {task: i for i, task in enumerate(self.tasks)}
            padded = np.concatenate([self._state, np.array([(-1, 0, 0, 1.0, False)], _TASK)])
            self.tasks, self._state = tasks, padded[[position.get(task, -1) for task in tasks]]

    def _new_label(self) -> int:
        self._next_label += 1
        return self._next_label - 1

    def _measure(self, label: int, rows: Ints) -> Floats:
        """Finds a class's centre and limits, and gives these members' misfits."""
        self._centres[label] = centre(self._values, rows)
        apart, floors = distances(self._values, rows, self._centres[label]), self._floors[rows]
        limits = self._limits[label] = np.zeros(apart.shape[1], np.float32)
        if (wide := np.flatnonzero((apart > floors).any(axis=0))).size:
            sample = self._values.take(evenly(rows, SAMPLE_TASKS), axis=1)[:, :, wide]
            limits[wide] = spread_limits(sample, np.arange(sample.shape[1]), floors.max(axis=0)[wide])
        return misfits(apart, np.maximum(floors, limits))

    def _against(self, label: int, rows: Ints) -> Floats:
        apart = distances(self._values, rows, self._centres[label])
        return misfits(apart, np.maximum(self._floors[rows], self._limits[label]))

    def _settle(self, label: int, rows: Ints, misfit: Floats) -> None:
        """Clustering has put these tasks in this class, so they may stay as far out as they are now."""
        state = self._state
        misfit[rows] = self._against(label, rows) if label in self._centres else self._measure(label, rows)
        state["label"][rows], state["misses"][rows] = label, 0
        state["allowance"][rows] = np.maximum(1.3 * np.nan_to_num(misfit[rows], posinf=0), 1)

    def _split(self, label: int, rows: Ints, misfit: Floats, chain: bool) -> None:
        state = self._state
        self.clusterings += 1
        stays, *leave = partition(self._values, rows, self._floors, chain=chain)
        del self._centres[label]
        self._settle(label, stays, misfit)
        for group in leave:
            joined = self._place(group, misfit, without=label)
            alone = (state["label"] == joined).sum() <= max(OUTLIER_SHARE * len(stays), 1) < len(stays)
            state["outlier"][group] = alone & (
                (state["settled"][group] >= SETTLED_WINDOWS) | state["outlier"][group]
            )
            state["settled"][group] = 0

    def _welcome(self, rows: Ints, misfit: Floats, chain: bool) -> None:
        if labels := list(self._centres):
            table = np.array([self._against(label, rows) for label in labels])
            fits = table.min(axis=0) <= 1
            self._state["label"][rows[fits]] = np.array(labels)[table.argmin(axis=0)[fits]]
            rows = rows[~fits]
        if rows.size:
            self.clusterings += 1
            known = set(self._centres)
            for group in partition(self._values, rows, self._floors, chain=chain):
                self._place(group, misfit, among=known)

    def _place(self, group: Ints, misfit: Floats, without: int = -1, among: set[int] | None = None) -> int:
        """Puts a group in the class that it fits, or else in a new one."""
        full = len(self._centres) >= MAX_CLASSES
        labels = [
            label
            for label in self._centres
            if full or (label != without and (among is None or label in among))
        ]
        fits = {label: np.median(self._against(label, evenly(group, SAMPLE_TASKS))) for label in labels}
        label = min(fits, key=fits.__getitem__, default=-1)
        if not full and (label < 0 or fits[label] > 1):
            label = self._new_label()
        self._settle(label, group, misfit)
        return label

    def _merge(self) -> None:
        state, before, self._meetings = self._state, self._meetings, Counter()
        members = self.members()
        labels = sorted(
            members.keys() & self._centres.keys(), key=lambda label: (-len(members[label]), label)
        )
        if len(labels) < 2:
            return
        centres = np.stack([self._centres[label] for label in labels], axis=1)
        floors = np.array([self._floors[members[label]].max(axis=0) for label in labels])
        for i, large in enumerate(labels[:-1]):
            rest = np.arange(i + 1, len(labels))
            if not (state["label"] == large).any():
                continue
            apart = distances(centres, rest, centres[:, i])
            limits = np.maximum(floors[rest], self._limits[large])
            for small in (labels[j] for j in rest[misfits(apart, limits) <= MERGE_MISFIT]):
                self._meetings[large, small] = before[large, small] + 1
                if self._meetings[large, small] >= MERGE_WINDOWS:
                    rows = state["label"] == small
                    state["label"][rows] = large
                    state["outlier"][rows] &= state["outlier"][members[large]].all()

    def _elect(self, misfit: Floats) -> None:
        """A representative stays for as long as it fits its class."""
        state, old = self._state, self.representatives
        sitting = {task: label for label, task in old.items()}
        seats = {sitting[task]: i for i, task in enumerate(self.tasks) if task in sitting}
        self.representatives = {}
        for label, rows in self.members().items():
            seat = seats.get(label)
            if seat is None or state["label"][seat] != label or state["misses"][seat]:
                seat = rows[misfit[rows].argmin()]
            self.representatives[label] = self.tasks[seat]
