"""Runs one command to its end, with nothing of trimtab's awake meanwhile, unless its energy is measured."""

import marshal
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import IO, NamedTuple

from .energy import READ_SECONDS, EnergyMeter

_TIMER = Path(__file__).with_name("timer.py")


class Execution(NamedTuple):
    """How a command ended, and what it used."""

    status: int | None
    """Negative after a signal, and None after a time-out."""
    seconds: float
    totals: dict[str, float]

    @property
    def cpu_seconds(self) -> float:
        return round(self.totals.get("user_seconds", 0.0) + self.totals.get("system_seconds", 0.0), 6)


def _wait(timer: subprocess.Popen[bytes], meter: EnergyMeter | None) -> None:
    if meter:
        with ThreadPoolExecutor(1) as pool:  # Popen's own time-out polls, and so would see the end late
            ending = pool.submit(timer.wait)
            try:
                while not wait([ending], READ_SECONDS).done:
                    meter.read()
            finally:
                timer.terminate()
        meter.read()
    timer.wait()


def execute(
    command: Sequence[str], cwd: Path, environment: Mapping[str, str], out: IO[bytes], errors: IO[bytes],
    limit_seconds: float | None, stdin: IO[bytes] | int = subprocess.DEVNULL,
    meter: EnergyMeter | None = None,
) -> Execution:  # fmt: skip
    """Nothing that it started is left to disturb the next run. Raises OSError if it cannot be started."""
    with tempfile.TemporaryFile(buffering=0) as exchange:
        exchange.write(marshal.dumps((os.getpid(), list(command), dict(environment), limit_seconds)))
        if meter:
            meter.start()
        timer = subprocess.Popen(
            [sys.executable, "-I", "-S", _TIMER, str(exchange.fileno())], cwd=cwd, stdin=stdin, stdout=out,
            stderr=errors, pass_fds=[exchange.fileno()], start_new_session=True,
        )  # fmt: skip
        try:
            _wait(timer, meter)
        finally:
            timer.terminate()
            timer.wait()
        exchange.seek(0)
        if timer.returncode or not (reply := exchange.read()):
            raise KeyboardInterrupt  # somebody stopped the timer, as Slurm does when it cancels a job
    if isinstance(found := marshal.loads(reply), int):
        raise OSError(found, os.strerror(found))
    return Execution(*found)
