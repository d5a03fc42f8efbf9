"""Runs an experiment's trials on this host, in their order, each under `trimtab run`."""

import contextlib
import ctypes
import fcntl
import math
import os
import re
import select
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import IO, NamedTuple

import msgspec

from ..core.errors import UserError
from ..core.provenance import system_facts
from ..core.records import Receipt
from ..core.syscalls import pidfd_open
from ..core.text import variables
from ..store.reader import Run
from .commands import Commands, commands_of
from .designs import Trial
from .measures import exact_totals, run_means
from .provenance import build_facts
from .results import Experiment, Result, agree
from .spec import TIME

BUILD_SECONDS = 4 * 3600
CHECK_SECONDS = 600
GRACE_SECONDS = 5
MAX_READ_BYTES = 16 * 2**20
_PR_SET_PDEATHSIG = 1
# `module` is a shell function, which a login shell has.
_LOAD = 'type module > /dev/null 2>&1 || . /etc/profile >&2; module load "$@" >&2 && exec env -0'


class _FailedError(Exception):
    def __init__(self, problem: str, status: str = "failed") -> None:
        self.problem, self.status = problem, status


class _Built(NamedTuple):
    environment: dict[str, str]
    problem: str


def _tail(path: Path, size: int) -> str:
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - size, 0))
        return file.read().decode(errors="replace")


def _last_words(log: Path) -> str:
    lines = [line.strip() for line in _tail(log, 8192).splitlines() if line.strip()]
    return next(
        (f": {line[:200]}" for line in [*(line for line in lines if "error" in line.lower()), *lines[::-1]]),
        "",
    )


def _execute(
    command: Sequence[str], cwd: Path, environment: Mapping[str, str], out: IO[bytes], errors: IO[bytes],
    seconds: float | None, stdin: IO[bytes] | int = subprocess.DEVNULL,
) -> int | None:  # fmt: skip
    """Its exit status, or None after a time-out. Nothing that it started is left to disturb the next run."""
    prctl = ctypes.CDLL(None).prctl
    try:
        process = subprocess.Popen(
            command, cwd=cwd, env=environment, stdin=stdin, stdout=out, stderr=errors, start_new_session=True,
            preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGTERM),
        )  # fmt: skip
    except OSError as error:
        raise _FailedError(f"{command[0]} cannot be run ({error.strerror})") from None
    ended = pidfd_open(process.pid)
    try:
        # `wait` with a time-out would poll, and take CPU time from the run.
        return process.wait() if select.select([ended], [], [], seconds)[0] else None
    finally:
        for number in (signal.SIGTERM, signal.SIGKILL):
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, number)
            select.select([ended], [], [], GRACE_SECONDS)
        process.wait()
        os.close(ended)


class Runner:
    def __init__(
        self, experiment: Experiment, open_run: Callable[[str], Run], environment: Mapping[str, str]
    ) -> None:
        self._experiment, self._spec, self._open_run, self._environment = (
            experiment,
            experiment.spec,
            open_run,
            environment,
        )
        self._built: dict[Path, _Built] = {}
        self._facts: dict[object, dict[str, str]] = {}

    def run(self, trials: Iterable[Trial], starting: Callable[[Trial], None]) -> None:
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
                    starting(trial)
                    result = Result(
                        trial.number,
                        block,
                        trial.setting,
                        "ok",
                        started_unix=time.time(),
                        provenance=system_facts(),
                    )
                    try:
                        self._try(trial, result)
                    except _FailedError as failure:
                        result = msgspec.structs.replace(
                            result, status=failure.status, problem=failure.problem
                        )
                    self._experiment.record(result)

    def _build(self, commands: Commands) -> _Built:
        environment, path = (
            dict(self._environment),
            self._experiment.folder / f"logs/build-{commands.folder.name}.log",
        )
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
                    if (
                        _execute(
                            command,
                            self._experiment.source,
                            environment | commands.variables,
                            log,
                            log,
                            BUILD_SECONDS,
                        )
                        != 0
                    ):
                        raise _FailedError(f"its build failed{_last_words(path)}")
        except _FailedError as failure:
            return _Built({}, failure.problem)
        return _Built(environment, "")

    def _try(self, trial: Trial, result: Result) -> None:
        experiment, spec = self._experiment, self._spec
        commands = commands_of(spec, trial, experiment.folder / "builds")
        if fresh := commands.folder not in self._built:
            self._built[commands.folder] = self._build(commands)
        if problem := self._built[commands.folder].problem:
            raise _FailedError(problem)
        environment = self._built[commands.folder].environment | commands.variables
        if (key := (commands.folder, *commands.run, *commands.variables.values())) not in self._facts:
            self._facts[key] = build_facts(commands, experiment.source, environment)
        result.provenance |= self._facts[key]
        out, errors, receipt = (
            experiment.folder / f"logs/{trial.number}.{kind}" for kind in ("out", "err", "receipt")
        )
        tags = [
            f"--tag={name}={value}"
            for name, value in {"experiment": spec.name, "trial": trial.number, **trial.setting}.items()
        ]
        # Lossless, since the differences between settings may be smaller than the usual tolerance.
        watched = [
            sys.executable,
            "-P",
            "-m",
            "trimtab.clients",
            "run",
            *commands.options,
            "--tolerance=0",
            f"--receipt={receipt}",
            *tags,
            "--",
        ]
        receipt.unlink(missing_ok=True)
        status = None
        for prefix in [*[[]] * (spec.warmups * fresh), watched]:
            with (
                out.open("wb") as stdout,
                errors.open("wb") as stderr,
                contextlib.suppress(*[_FailedError] * (not prefix)),
            ):
                status = _execute(
                    [*prefix, *commands.run],
                    experiment.source,
                    environment,
                    stdout,
                    stderr,
                    spec.timeout_seconds,
                )
        if receipt.exists():
            self._measure(msgspec.json.decode(receipt.read_bytes(), type=Receipt), result)
            receipt.unlink()
        if status is None:
            raise _FailedError(f"it was stopped after {spec.timeout_seconds:g} s", "timeout")
        if status or TIME not in result.values:
            how = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
            raise _FailedError(f"it {how}{_last_words(errors)}")
        self._read_output(_tail(out, MAX_READ_BYTES) + "\n" + _tail(errors, MAX_READ_BYTES), result)
        if commands.check:
            with out.open("rb") as output, errors.open("ab") as log:
                if (
                    _execute(commands.check, experiment.source, environment, log, log, CHECK_SECONDS, output)
                    != 0
                ):
                    raise _FailedError(f"`{shlex.join(commands.check)}` rejected its output", "wrong")

    def _measure(self, receipt: Receipt, result: Result) -> None:
        ending, result.run = receipt.ending, receipt.run
        result.values = {
            TIME: max(ending.wall_seconds, 0.001),
            **exact_totals(ending.cpu_seconds, ending.totals),
        }
        # Under the service, it may be a stretch of a scheduler's job. A run that was not stored keeps its
        # time.
        with contextlib.suppress(UserError), self._open_run(receipt.run) as run:
            start = receipt.started_unix - run.job.started_unix
            result.values |= run_means(run, start, start + ending.wall_seconds)

    def _read_output(self, text: str, result: Result) -> None:
        for name, response in self._spec.responses.items():
            if response.pattern:
                figure = (re.findall(response.pattern, text, re.MULTILINE) or [""])[-1]
                with contextlib.suppress(ValueError):
                    if math.isfinite(value := float(figure)):
                        result.values[name] = value
                        continue
                raise _FailedError(
                    f"its output has no number for {name}" + f", but '{figure[:40]}'" * bool(figure)
                )
        if (check := self._spec.check) and check.pattern:
            if not (found := re.findall(check.pattern, text, re.MULTILINE)):
                raise _FailedError("its output lacks what the check looks for", "wrong")
            if check.expected is not None and not agree(found[-1], check.expected, check.tolerance):
                raise _FailedError(f"its answer was {found[-1][:80]}, not {check.expected}", "wrong")
            result.answer = (
                found[-1][:200] if re.compile(check.pattern).groups and check.expected is None else None
            )
