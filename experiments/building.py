"""Builds and runs the small C programs that measure a machine."""

import os
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..actuators.start import start_with
from ..core.errors import UserError

KERNELS = Path(__file__).with_name("kernels")
FLAGS = ["-O3", "-mcpu=native" if os.uname().machine.startswith(("aarch64", "ppc")) else "-march=native"]
SECONDS = 300


def output_of(command: Sequence[str | Path], variables: Mapping[str, str] = {}) -> str:
    name = Path(command[0]).name
    try:
        done = subprocess.run(
            command,
            env=os.environ | dict(variables),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=SECONDS,
        )
    except OSError as error:
        raise UserError(f"{name} cannot be run ({error.strerror}); install it, or load its module") from None
    except subprocess.TimeoutExpired:
        raise UserError(f"{name} took over {SECONDS} s; try again when the machine is idle") from None
    if done.returncode:
        said = next(
            (line for line in done.stderr.splitlines() if line.strip("- ")), f"status {done.returncode}"
        )
        raise UserError(f"{name} failed ({said.strip()[:200]}); check that it works here")
    return done.stdout


def build(source: Path, folder: Path, compiler: str | None = None) -> Path:
    command = (
        [compiler]
        if compiler
        else [*shlex.split(os.environ.get("CC") or "cc"), "-fopenmp", "-ffp-contract=fast"]
    )
    output_of([*command, *FLAGS, source, "-o", program := folder / source.stem])
    return program


def run_pinned(program: Path, threads: int, *arguments: object) -> str:
    """Each thread has a core of its own, in the sockets in turn."""
    start = start_with(threads, "spread", os.sched_getaffinity(0))
    return output_of([program, *map(str, arguments)], start.variables)
