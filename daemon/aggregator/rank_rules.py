"""Runs the rules of scope 'ranks' on one job. `note` may be called while `review` runs on another thread."""

import os
from collections.abc import Mapping
from functools import partial

import msgspec
import numpy as np

from ...control.rule_findings import RuleFindings
from ...core.records import AnyRecord, Job, Rules, Task
from ...core.text import series
from ...rules.evaluator import Evaluation, Evaluator, OnEvaluation
from ...rules.model import RuleBase
from ..outbox import Outbox
from ..reduction.planner import Review
from ..reduction.recent import RecentTicks
from .ranks import Ranks, column_means

# A thread that waits less than this share of the time is not starved.
LEAST_WAIT = 0.05


class RankRules:
    """Evaluates the rules that compare one job's ranks."""

    def __init__(self, job: Job, on_evaluation: OnEvaluation = lambda *_: None) -> None:
        self._job, self._rules = job, job.rules
        self._evaluating: tuple[object, Evaluator, RuleFindings] | None = None
        self._on_evaluation = on_evaluation
        self._ranks: dict[str, int] = {}
        self._outbox = Outbox(0.0, f"{os.urandom(2).hex()}-")

    def note(self, record: AnyRecord) -> None:
        if isinstance(record, Task) and record.rank is not None:
            self._ranks[record.key] = record.rank
        elif isinstance(record, Rules):
            self._rules = record.rules

    def _current(self) -> tuple[Evaluator, RuleFindings]:
        if not self._evaluating or self._evaluating[0] is not self._rules:
            evaluator = Evaluator(msgspec.convert(rules := self._rules, RuleBase), ["ranks"])
            findings = (
                self._evaluating[2]
                if self._evaluating
                else RuleFindings(evaluator, self._outbox, refresh_seconds=0)
            )
            findings.follow(evaluator)
            self._evaluating = rules, evaluator, findings
        return self._evaluating[1:]

    @np.errstate(all="ignore")
    def review(self, reviews: Mapping[str, Review]) -> list[AnyRecord]:
        """Gives the findings and decisions that have changed."""
        if (review := reviews.get("process")) is None or self._rules is None or len(self._ranks) < 2:
            return []
        if len(rows := self._rank_rows(review.window)) < 2:
            return []
        waits = _waits(reviews["thread"].window) if "thread" in reviews else {}
        evaluator, findings = self._current()
        evaluation = evaluator.evaluate(Ranks(review.window, rows, set(review.outliers), waits))
        self._on_evaluation(round(evaluation.signals.end, 3), evaluator, evaluation)
        findings.update(evaluation, partial(self._fields, evaluation))
        return [msgspec.structs.replace(record) for record in self._outbox.take_unsent()]

    def _rank_rows(self, window: RecentTicks) -> np.ndarray:
        """A wrapper script or a helper has its rank's label too, so each rank is its most active process."""
        rows = [i for i, key in enumerate(window.tasks) if key in self._ranks]
        present = np.isfinite(np.fmax.reduce(window.values[[0, -1]], axis=2).sum(axis=0))
        if len(rows) > len({self._ranks[window.tasks[i]] for i in rows}):
            activity = np.nan_to_num(column_means(window, "process_user"))
            activity += 1e6 * np.isfinite(column_means(window, "mpi_time"))
            rows = {self._ranks[window.tasks[i]]: i for i in sorted(rows, key=activity.__getitem__)}.values()
        return np.array(sorted(i for i in rows if present[i]), int)

    def _fields(self, evaluation: Evaluation[Ranks], output: str, strongest: int) -> dict[str, str]:
        keys = [evaluation.signals.keys[i] for i in evaluation.firing[output]]
        ranks = [str(rank) for rank in sorted(self._ranks[key] for key in keys)]
        return {
            "tasks": ("rank " if len(ranks) == 1 else "ranks ") + series(ranks),
            "nodes": series(list(dict.fromkeys(key.rpartition("/")[0] or self._job.host for key in keys))),
            "evidence": evaluation.signals.evidence,
            "difference": evaluation.signals.difference(strongest),
        }


def _waits(threads: RecentTicks) -> dict[str, float]:
    """By the key of the process, which differs from its main thread's only in its letter."""
    waits = column_means(threads, "wait")
    keys = ((threads.tasks[i].rpartition("t"), waits[i]) for i in np.flatnonzero(waits > LEAST_WAIT).tolist())
    return {f"{node}p{number}": float(wait) for (node, _, number), wait in keys}
