"""What earlier runs of a job's program have taught. It is kept in those runs, and nowhere else.

Both functions read files, so they run off the ingest thread.
"""

import contextlib
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import zstandard
from msgspec.structs import replace

from ...control.detectors.baseline import MAX_RUNS, baseline_of
from ...core.errors import UserError
from ...core.messages import PriorRuns
from ...core.phases import activity_of
from ...core.records import (
    MAX_ROUTE_STEPS,
    ActionOutcome,
    Job,
    Phase,
    PhaseModel,
    Route,
    RouteModel,
    RunMeasures,
)
from ...core.samples import Floats
from ...rules.patterns import routes
from ...rules.phases.training import CannotLearnError, train
from ...sensors.derived import ACTIVITY
from ...store.folder import RunFolder, open_each, run_path

# An action's outcome lapses after this many runs that do not repeat it.
REMEMBERED_RUNS = 10
# A model is fitted once there are this many new seconds of runs, and again each time that they double.
MIN_FRESH_SECONDS = 15.0
MAX_FRESH_SECONDS = 3600.0
MAX_RUN_TICKS = 4000
MAX_TICKS = 12000
MAX_TRAINING_RUNS = 30
# A phase shorter than this does not make a program worth a model.
TELLING_PHASE_SECONDS = 0.5
ROUTE_RUNS = 3
MAX_MODELLED_FILES = 4
MAX_MODELLED_STEPS = 4 * MAX_ROUTE_STEPS


class Recalled(NamedTuple):
    """What earlier runs give a new one: its agents' priors, and the model that it hands on."""

    priors: PriorRuns
    learned: PhaseModel


def recall(folder: RunFolder, job: Job) -> Recalled:
    of_program, of_command = folder.kindred(job)
    recent, comparable = set(of_program[-REMEMBERED_RUNS:]), set(of_command[-MAX_RUNS:])
    outcomes: list[ActionOutcome] = []
    profiles: list[RunMeasures] = []
    taken: list[Route] = []
    learned = PhaseModel("")
    for run in open_each(sorted(recent | comparable), lambda _: None):
        try:
            if run.path in comparable:
                profiles += [profile for profile in run.records(RunMeasures) if not profile.key]
            if run.path in of_program[-ROUTE_RUNS:]:
                taken += run.records(Route)
            if run.path in recent:
                outcomes += run.records(ActionOutcome)
                lasted = run.ending.wall_seconds if run.ending else run.recorded_seconds()
                for own in run.records(PhaseModel):
                    # Runs that overlap each hand on what they knew, and the one that knew most counts.
                    own.fresh_seconds += lasted
                    learned = max(own, learned, key=lambda known: (known.seconds, known.fresh_seconds))
        except UserError:  # a damaged run teaches nothing
            continue
    baseline = baseline_of(profiles) if job.mode == "run" else None
    return Recalled(PriorRuns(job.key, learned.model, outcomes, baseline, route_models(taken)), learned)


def route_models(taken: list[Route]) -> dict[str, RouteModel]:
    """From the latest routes, as far as there is room."""
    by_path: dict[str, list[routes.Steps]] = {}
    room = MAX_MODELLED_STEPS
    for route in reversed(taken):
        with contextlib.suppress(zstandard.ZstdError, ValueError):
            words = (
                zstandard.ZstdDecompressor().stream_reader(route.steps).read(8 * min(MAX_ROUTE_STEPS, room))
            )
            if len(steps := np.frombuffer(words, "<u8")) and (
                route.path in by_path or len(by_path) < MAX_MODELLED_FILES
            ):
                by_path.setdefault(route.path, []).append(steps)
                room -= len(steps)
    return {path: routes.train(steps) for path, steps in by_path.items()}


def wanted_seconds(learned: PhaseModel) -> float:
    """How long a run must last for the model to be fitted anew."""
    return min(max(learned.seconds, MIN_FRESH_SECONDS), MAX_FRESH_SECONDS) - learned.fresh_seconds


def learn(folder: RunFolder, job: Job, before: PhaseModel, age: float, *, eager: bool) -> PhaseModel:
    """Fits a model to the program's latest runs, of which this job's is `age` seconds old."""
    paths = [run_path(folder.path, job), *folder.kindred(job)[0][:-MAX_TRAINING_RUNS:-1]]
    if not eager and not _varied(paths[:REMEMBERED_RUNS]):
        return replace(before, problem="its runs have shown only one phase")
    runs: list[Floats] = []
    for run in open_each(paths, lambda _: None):
        with contextlib.suppress(UserError):
            ticks = islice(run.ticks([ACTIVITY.name]), MAX_RUN_TICKS)
            runs.append(np.array([tick.block.values[tick.at, 0] for tick in ticks if not tick.source]))
        if sum(map(len, runs)) >= MAX_TICKS:
            break
    after = replace(before, seconds=before.seconds + before.fresh_seconds + age, fresh_seconds=-age)
    try:
        after.model, after.states = train(runs)
        after.runs, after.problem = len(runs), ""
    except CannotLearnError as error:
        after.problem = str(error)
    return after


def _varied(paths: list[Path]) -> bool:
    seen: set[str] = set()
    for run in open_each(paths, lambda _: None):
        with contextlib.suppress(UserError):
            lasting = (p for p in run.records(Phase) if (p.end or 0) - p.start >= TELLING_PHASE_SECONDS)
            seen.update(activity_of(phase.name) for phase in lasting)
    return len(seen) > 1
