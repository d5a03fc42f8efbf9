"""Runs an experiment's trials on this host, in their order.

A run is timed bare, since any watching takes more from the settings that use every CPU than from the others.
Its sensors' metrics come from a second run, under `trimtab run`. Only a steered run is both at once.
"""

import contextlib
import fcntl
import math
import os
import re
import shlex
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import IO, NamedTuple

import msgspec

from ..core.answers import read_output
from ..core.errors import UserError
from ..core.memory_cgroup import MemoryCgroup
from ..core.provenance import system_facts
from ..core.records import Receipt
from ..core.text import variables
from ..store.reader import Run
from .bare_runs import store_bare_run
from .commands import Commands, commands_of
from .designs import PlannedRun
from .energy import EnergyMeter
from .execution import Execution, execute
from .limits import limit_facts
from .measures import TOTALS, exact_totals, run_means
from .provenance import build_facts
from .results import Experiment, Result, agree
from .spec import ENERGY, TIME, Spec

BUILD_SECONDS = 4 * 3600
CHECK_SECONDS = 600
# A longer run is repeated under watch only in the first block.
REPEATED_SECONDS = 10.0
# What `trimtab run` may take to start and to store its run, on top of a time-out.
WATCH_SECONDS = 2.0
MAX_READ_BYTES = 16 * 2**20
_NO_MEMORY = re.compile(r"(?i)MemoryError|bad_alloc|out of memory|can(no|')t allocate|unable to allocate")
# `module` is a shell function, which a login shell has.
_LOAD = 'type module > /dev/null 2>&1 || . /etc/profile >&2; module load "$@" >&2 && exec env -0'


class _FailedError(Exception):
    """Why a trial gave no time."""

    def __init__(self, problem: str, status: str = "failed") -> None:
        self.problem, self.status = problem, status


class _Built(NamedTuple):
    """The environment that a build's modules gave, or why the build failed."""

    environment: dict[str, str]
    problem: str


def _tail(path: Path, size: int) -> str:
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - size, 0))
        return file.read().decode(errors="replace")


def _stamp(path: Path) -> int | None:
    return path.stat().st_mtime_ns if path.is_file() else None


def _last_words(log: Path) -> str:
    lines = [line.strip() for line in _tail(log, 8192).splitlines() if line.strip()]
    return next(
        (f": {line[:200]}" for line in [*(line for line in lines if "error" in line.lower()), *lines[::-1]]),
        "",
    )


class Runner:
    """Builds, runs, checks and records trials."""

    def __init__(
        self, experiment: Experiment, open_run: Callable[[str], Run], environment: Mapping[str, str]
    ) -> None:
        self._experiment = experiment
        self._open_run = open_run
        self._environment = environment
        self._memory = MemoryCgroup(os.getpid())
        self._built: dict[Path, _Built] = {}
        self._facts: dict[object, dict[str, str]] = {}

    @property
    def _spec(self) -> Spec:
        return self._experiment.spec

    @cached_property
    def _meter(self) -> EnergyMeter | None:
        response = self._spec.responses.get(ENERGY)
        return EnergyMeter() if response and not response.pattern else None

    def run(self, trials: Iterable[PlannedRun], starting: Callable[[PlannedRun], None]) -> None:
        """A run that is interrupted is not recorded, and is done again on resuming."""
        for block, own in groupby(trials, key=lambda trial: trial.block):
            with (self._experiment.folder / f"builds/{block}.lock").open("w") as lock:
                try:
                    fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except (BlockingIOError, PermissionError):
                    raise UserError(
                        f"block {block} of {self._spec.name} is already running; wait for it"
                    ) from None
                done = self._experiment.done()
                for trial in (trial for trial in own if trial.number not in done):
                    began = time.monotonic()
                    starting(trial)
                    result = Result(
                        trial.number,
                        block,
                        trial.setting,
                        "ok",
                        started_unix=time.time(),
                        provenance=system_facts() | limit_facts(),
                        watched=False,
                    )
                    try:
                        self._try(trial, result)
                    except _FailedError as failure:
                        result = msgspec.structs.replace(
                            result, status=failure.status, problem=failure.problem
                        )
                    result.elapsed_seconds = time.monotonic() - began
                    self._experiment.record(result)

    def _execute(
        self, command: Sequence[str], environment: Mapping[str, str], out: IO[bytes], errors: IO[bytes],
        limit_seconds: float | None, stdin: IO[bytes] | int = subprocess.DEVNULL,
    ) -> Execution:  # fmt: skip
        try:
            folder = self._experiment.source
            return execute(command, folder, environment, out, errors, limit_seconds, stdin, self._meter)
        except OSError as error:
            raise _FailedError(f"{command[0]} cannot be run ({error.strerror})") from None

    def _build(self, commands: Commands) -> _Built:
        environment = dict(self._environment)
        path = self._experiment.folder / f"logs/build-{commands.folder.name}.log"
        commands.folder.mkdir(exist_ok=True)
        try:
            with path.open("wb") as log:
                if commands.modules:
                    loaded = subprocess.run(
                        ["bash", "-c", _LOAD, "bash", *commands.modules],
                        env=environment,
                        stdout=subprocess.PIPE,
                        stderr=log,
                    )
                    if loaded.returncode:
                        raise _FailedError(f"its modules did not load{_last_words(path)}")
                    environment = variables(loaded.stdout)
                for command in commands.build:
                    built = self._execute(command, environment | commands.variables, log, log, BUILD_SECONDS)
                    if built.status != 0:
                        raise _FailedError(f"its build failed{_last_words(path)}")
        except _FailedError as failure:
            return _Built({}, failure.problem)
        return _Built(environment, "")

    def _try(self, trial: PlannedRun, result: Result) -> None:
        experiment, spec = self._experiment, self._spec
        commands = commands_of(spec, trial, experiment.folder / "builds")
        if fresh := commands.folder not in self._built:
            self._built[commands.folder] = self._build(commands)
        if problem := self._built[commands.folder].problem:
            raise _FailedError(problem)
        environment = self._built[commands.folder].environment | commands.variables
        for name in spec.method(trial.setting).unset:
            environment.pop(name, None)
        if (key := (commands.folder, *commands.run, *commands.variables.values())) not in self._facts:
            self._facts[key] = build_facts(commands, experiment.source, environment)
        result.provenance |= self._facts[key]

        limit = trial.timeout_seconds
        for _ in range(spec.warmups if fresh else 0):
            self._run_logged(str(trial.number), commands.run, environment, limit)
        steered = trial.setting.get("steering", "off") != "off"
        result.watched = steered or spec.watch == "timed" or trial.block == 0
        stamps = [_stamp(experiment.source / name) for name in spec.outputs]
        kills = self._memory.oom_kills()
        if result.watched:
            done = self._run_watched(str(trial.number), trial, commands, environment, limit, result)
        else:
            done = self._run_logged(str(trial.number), commands.run, environment, limit)
        result.values |= {TIME: done.seconds, **exact_totals(done.cpu_seconds, done.totals)}
        if self._meter:
            result.values[ENERGY] = round(self._meter.joules, 4)
        if done.status != 0 and self._memory.oom_kills() > kills:
            raise _FailedError("it ran out of memory, and the kernel killed a process", "memory")
        self._check(done, commands, environment, limit, result)
        self._keep_outputs(trial, stamps)

        if result.watched:
            return
        if self._needs_sensors(trial, done.seconds):
            self._run_watched(f"{trial.number}.watched", trial, commands, environment, limit, result)
        elif spec.design != "adaptive":
            tags = self._tags(trial)
            result.run = store_bare_run(commands.run, done, result.started_unix, tags, result.provenance)

    def _keep_outputs(self, trial: PlannedRun, stamps: Sequence[int | None]) -> None:
        for index, (name, stamp) in enumerate(zip(self._spec.outputs, stamps, strict=True)):
            if _stamp(path := self._experiment.source / name) in (None, stamp):
                raise _FailedError(f"it did not write {name}", "wrong")
            with path.open("rb") as file:
                lines = read_output(file, ())
            self._experiment.log(trial.number, f"file{index}").write_bytes(b"\n".join(lines))

    def _tags(self, trial: PlannedRun) -> dict[str, str]:
        return {"experiment": self._spec.name, "trial": str(trial.number), **trial.setting}

    def _needs_sensors(self, trial: PlannedRun, seconds: float) -> bool:
        spec = self._spec
        responses = {name for name, response in spec.responses.items() if not response.pattern}
        if responses - {TIME, ENERGY, *TOTALS}:
            return True
        apart = spec.watch == "apart" or (spec.watch is None and spec.warmups > 0)
        return apart and (trial.block == 1 or seconds < REPEATED_SECONDS)

    def _run_logged(
        self, name: str, command: Sequence[str], environment: Mapping[str, str], limit: float | None
    ) -> Execution:
        with (
            self._experiment.log(name, "out").open("wb") as out,
            self._experiment.log(name, "err").open("wb") as errors,
            Path(self._spec.stdin or os.devnull).open("rb") as stdin,
        ):
            return self._execute(command, environment, out, errors, limit, stdin)

    def _run_watched(
        self, name: str, trial: PlannedRun, commands: Commands, environment: Mapping[str, str],
        limit: float | None, result: Result,
    ) -> Execution:  # fmt: skip
        """Puts the stored run's id and its sensors' means into `result`."""
        path = self._experiment.log(name, "receipt")
        path.unlink(missing_ok=True)
        tags = self._tags(trial)
        # Lossless, since the differences between settings may be smaller than the usual tolerance.
        command = [
            sys.executable, "-P", "-m", "trimtab.clients", "run", *commands.options, "--tolerance=0",
            f"--receipt={path}", *(f"--tag={key}={value}" for key, value in tags.items()), "--",
            *commands.run,
        ]  # fmt: skip
        done = self._run_logged(name, command, environment, limit and limit + WATCH_SECONDS)
        if not path.exists():
            if done.status == 0 and result.watched:
                raise _FailedError(f"it was not timed{_last_words(self._experiment.log(name, 'err'))}")
            return done
        receipt = msgspec.json.decode(path.read_bytes(), type=Receipt)
        path.unlink()
        ending, result.run = receipt.ending, receipt.run
        # Under the service, it may be a stretch of a scheduler's job. A run that was not stored keeps its
        # time.
        with contextlib.suppress(UserError), self._open_run(receipt.run) as run:
            start = receipt.started_unix - run.job.started_unix
            result.values |= run_means(run, start, start + ending.wall_seconds)
        late = limit is not None and ending.wall_seconds > limit
        return Execution(None if late else done.status, max(ending.wall_seconds, 0.001), ending.totals)

    def _check(
        self, done: Execution, commands: Commands, environment: Mapping[str, str], limit: float | None,
        result: Result,
    ) -> None:  # fmt: skip
        out, errors = (self._experiment.log(result.trial, kind) for kind in ("out", "err"))
        if done.status is None:
            raise _FailedError(f"it was stopped after {limit:g} s", "timeout")
        if status := done.status:
            how = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
            if _NO_MEMORY.search(words := _last_words(errors)):
                raise _FailedError(f"it ran out of memory{words}", "memory")
            raise _FailedError(f"it {how}{words}")
        self._read_output(_tail(out, MAX_READ_BYTES) + "\n" + _tail(errors, MAX_READ_BYTES), result)
        if commands.check:
            with out.open("rb") as output, errors.open("ab") as log:
                if self._execute(commands.check, environment, log, log, CHECK_SECONDS, output).status != 0:
                    raise _FailedError(f"`{shlex.join(commands.check)}` rejected its output", "wrong")

    def _read_output(self, text: str, result: Result) -> None:
        for name, response in self._spec.responses.items():
            if response.pattern:
                figure = (re.findall(response.pattern, text, re.MULTILINE) or [""])[-1]
                with contextlib.suppress(ValueError):
                    if math.isfinite(value := float(figure)):
                        result.values[name] = value
                        continue
                instead = f", but '{figure[:40]}'" if figure else ""
                raise _FailedError(f"its output has no number for {name}{instead}")
        if (check := self._spec.check) and check.pattern:
            if not (found := re.findall(check.pattern, text, re.MULTILINE)):
                raise _FailedError("its output lacks what the check looks for", "wrong")
            if check.expected is not None and not agree(found[-1], check.expected, check.tolerance):
                raise _FailedError(f"its answer was {found[-1][:80]}, not {check.expected}", "wrong")
            result.answer = (
                found[-1][:200] if re.compile(check.pattern).groups and check.expected is None else None
            )
