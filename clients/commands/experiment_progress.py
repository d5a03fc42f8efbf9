"""Sees an experiment through, here or under Slurm, and shows how far it has come."""

import contextlib
import math
import shlex
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from itertools import count
from pathlib import Path
from typing import Any

from ...core.errors import UserError
from ...core.text import counted, printable, variables
from ...daemon.supervisor.launch import given_environment
from ...experiments import slurm as array
from ...experiments.commands import commands_of
from ...experiments.designs import PlannedRun, plan
from ...experiments.results import Experiment, short_run_notes
from ...experiments.runner import Runner
from ...experiments.spec import Spec, setting_words
from ...reports.study.conclusions import failure_lines
from ..output import say, show, show_json
from ..runs import open_run

POLL_SECONDS = 1.0
QUEUE_SECONDS = 10.0


def job_environment() -> dict[str, str]:
    return variables(b"\0".join(given_environment({})))


def show_plan(spec: Spec, trials: Sequence[PlannedRun], as_json: bool) -> None:
    planned, built = [(trial, commands_of(spec, trial, Path("BUILDS"))) for trial in trials], set()
    if as_json:
        show_json(
            [
                t._asdict()
                | {"build": c.build, "run": c.run, "environment": c.variables, "modules": c.modules}
                for t, c in planned
            ]
        )
        return
    for trial, commands in planned:
        show(f"{trial.number}. Block {trial.block}: {setting_words(trial.setting)}")
        if commands.folder not in built:
            built.add(commands.folder)
            loads = [["module", "load", *commands.modules]] if commands.modules else []
            show(*(f"    {shlex.join(command)}" for command in (*loads, *commands.build)))
        show(
            "    "
            + " ".join(
                [
                    *(f"{name}={shlex.quote(value)}" for name, value in commands.variables.items()),
                    shlex.join(commands.run),
                ]
            )
        )
        if commands.check:
            show(f"    {shlex.join(commands.check)} < OUTPUT")
    show(
        f"{counted(len(trials), 'run')} and {counted(len(built) * spec.warmups, 'warm-up')}. Nothing was run."
    )


@contextlib.contextmanager
def progress_bar(
    total: int, budget_seconds: float | None = None, *, at_most: bool = False
) -> Iterator[Callable[[int, str], None]]:
    """Tell it how many runs are done, and what comes now. Without a terminal, it prints a line each time."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

    began = time.monotonic()
    columns = (BarColumn(20), MofNCompleteColumn(), TextColumn("{task.description}", markup=False))
    # Redrawn only between runs, so that it takes no CPU time from them.
    with Progress(
        *columns,
        console=Console(stderr=True),
        auto_refresh=False,
        transient=True,
        disable=not sys.stderr.isatty(),
    ) as bar:
        task = bar.add_task("", total=total)

        def advance(done: int, doing: str) -> None:
            left = ""
            if done:
                spent = time.monotonic() - began
                seconds = min(spent / done * (total - done), max((budget_seconds or math.inf) - spent, 0))
                left = f"{'up to ' if at_most else ''}{timedelta(seconds=round(seconds))} left  "
            if bar.disable:
                say(f"{done}/{total}  {left}{doing}")
            bar.update(
                task,
                completed=done,
                description=printable(left + doing)[: max(bar.console.width - 34, 20)],
                refresh=True,
            )

        yield advance


def new_runner(experiment: Experiment) -> Runner:
    return Runner(experiment, open_run, job_environment())


def run_here(experiment: Experiment, trials: Sequence[PlannedRun]) -> None:
    done = count()
    with progress_bar(len(trials)) as advance:
        new_runner(experiment).run(trials, lambda trial: advance(next(done), setting_words(trial.setting)))


def _follow(experiment: Experiment, total: int) -> None:
    before, shown, check_due = len(experiment.done()), None, time.monotonic() + QUEUE_SECONDS
    with progress_bar(total) as advance:
        while (done := len(experiment.done()) - before) < total:
            if done != shown:
                advance(shown := done, "in Slurm's queue, or running")
            if time.monotonic() > check_due:
                check_due = time.monotonic() + QUEUE_SECONDS
                if not array.queued(experiment) and experiment.remaining():
                    raise UserError(
                        f"Slurm's job has ended with runs left to do; see {experiment.folder}/logs,"
                        f" and run this again to resume"
                    )
            time.sleep(POLL_SECONDS)


def conduct(experiment: Experiment, *, slurm: bool, wait: bool, resuming: bool = True) -> None:
    if not (trials := experiment.remaining()):
        return
    if resuming and (done := len(experiment.done())):
        say(f"Resuming {experiment.spec.name} after {counted(done, 'run')}.")
    try:
        if not slurm:
            run_here(experiment, trials)
            return
        say(f"It is Slurm job {array.submit(experiment, job_environment())}.")
        if wait:
            _follow(experiment, len(trials))
    except KeyboardInterrupt:
        say(
            "Slurm's job goes on. Run this again to follow it."
            if slurm
            else "Stopped. Run this again to resume."
        )
        raise


def counts(experiment: Experiment) -> dict[str, Any]:
    results, spec = experiment.results(), experiment.spec
    return {
        "name": spec.name, "problem": spec.problem, "planned": len(plan(spec)), "done": len(results),
        "failed": sum(result.status != "ok" for result in results), "path": str(experiment.folder),
    }  # fmt: skip


def outcome(experiment: Experiment) -> dict[str, Any]:
    found = counts(experiment)
    logs = [f"Their output is in {experiment.folder / 'logs'}."] if found["failed"] else []
    done = (
        f"{found['done']} of {found['planned']} runs are done. See `trimtab experiment report"
        f" {found['name']}`."
    )
    results = experiment.results()
    say(*failure_lines(results), *logs, *short_run_notes(results), done)
    return found
