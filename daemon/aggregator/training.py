"""When a job's history is recalled, and when its program's model is fitted. Neither ever blocks ingest."""

import logging
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from functools import partial
from typing import Any

from msgspec.structs import replace

from ...core.records import PhaseModel
from ...store.folder import RunFolder
from .history import Recalled, learn, recall, wanted_seconds
from .open_run import OpenRun

log = logging.getLogger(__name__)

Submit = Callable[[Callable[[], Any]], Future[Any]]
"""Has some work done on another thread, in the order given."""

# Fits for jobs that still run take at most a tenth of one CPU.
REST_FACTOR = 9


class Trainer:
    """Schedules the recall of earlier runs, and the fits of phase models."""

    def __init__(self, folder: RunFolder, quick: Submit, slow: Submit, thrifty_seconds: float) -> None:
        """A fit takes about a second. So while a job is younger than `thrifty_seconds`, its fit waits for
        its end, and is skipped for a program of one phase that has not run as long in all."""
        self._folder, self._quick, self._slow, self._thrifty_seconds = folder, quick, slow, thrifty_seconds
        self._recalls: list[tuple[OpenRun, Future[Recalled]]] = []
        self._fit: tuple[OpenRun, Future[PhaseModel], float] | None = None
        self._rested_at = float("-inf")

    def recall(self, run: OpenRun) -> None:
        if run.job.program:
            self._recalls.append((run, self._quick(partial(recall, self._folder, run.job))))

    def consider(self, now: float, run: OpenRun) -> None:
        """Call when a run has been committed. A fit that is passed over stays due, in the next run too."""
        if self._fit or not (learned := run.learned) or (age := run.age) < wanted_seconds(learned):
            return
        if (now < self._rested_at or age < self._thrifty_seconds) if run.sessions else run.interrupted:
            return
        eager = learned.seconds + learned.fresh_seconds + age >= self._thrifty_seconds
        self._fit = run, self._slow(partial(learn, self._folder, run.job, learned, age, eager=eager)), now

    def collect(self, now: float, open_runs: Iterable[OpenRun]) -> list[OpenRun]:
        """The runs whose priors or model have changed."""
        updated = []
        while self._recalls and self._recalls[0][1].done():
            run, future = self._recalls.pop(0)
            if error := future.exception():
                log.error("cannot recall the earlier runs of job %s: %r", run.job.key, error)
            else:
                run.priors, learned = future.result()
                run.set_model(learned)
                updated.append(run)
        if self._fit and self._fit[1].done():
            (run, future, began), self._fit = self._fit, None
            self._rested_at = now + REST_FACTOR * (now - began)
            if error := future.exception():
                problem = f"the fit failed ({error!r})"
                run.set_model(replace(run.learned or PhaseModel(""), problem=problem, fresh_seconds=-run.age))
                return [*updated, run]
            run.set_model(learned := future.result())
            updated.append(run)
            for other in open_runs if learned.model else ():
                if other is not run and other.learned and other.job.program == run.job.program:
                    other.set_model(replace(learned, fresh_seconds=-other.age))
                    updated.append(other)
        return updated

    def wait(self) -> bool:
        """Until the work in hand is done. Says whether there was any."""
        futures: list[Future[Any]] = [entry[1] for entry in (*self._recalls, self._fit) if entry]
        wait(futures)
        return bool(futures)
