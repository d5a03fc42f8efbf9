"""Runs a command with its OpenMP teams shrunk at random, and compares its answers."""

import contextlib
import math
import os
import re
import signal
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from ...core import clock
from ...core.answers import Agreement, Lines, Mismatch, compare, read_output
from ...core.errors import UserError
from ...core.inherited import given_environment
from ...core.text import counted, decode
from ...probe.page import PageListener
from .probe_setup import ProbeSetup

# A shrunk run has hung if it takes this long, plus twice the ordinary time for each thread.
PATIENCE_SECONDS = 10.0
UNSAFE = "Do not use --allow shrink with it."


class Verification(NamedTuple):
    """Whether a command gives the same answer with smaller teams."""

    verdict: Literal["same", "rounding", "differs", "crashed", "hung", "inconclusive"]
    text: str
    libraries: Sequence[str] = ()
    """Those whose regions were shrunk."""

    @property
    def safe(self) -> bool:
        return self.verdict in ("same", "rounding")


class _Run(NamedTuple):
    """What one run of the command gave."""

    status: int | None
    """None if it hung."""
    seconds: float
    outputs: dict[str, Lines]
    team: int
    shrunk: int
    libraries: set[str]


class _Runner(NamedTuple):
    """Runs the command, with whole teams or with smaller ones."""

    command: Sequence[str]
    files: Sequence[Path]
    ignore: Sequence[re.Pattern[bytes]]
    variables: dict[str, str]
    pages: PageListener
    starting: Callable[[str], None]

    def run(self, title: str, seed: int, limit_seconds: float) -> _Run:
        self.starting(title)
        entries = given_environment(self.variables | {"TRIMTAB_SHRINK_AT_RANDOM": str(seed)})
        environment = {name: value for name, _, value in (entry.partition(b"=") for entry in entries) if name}
        stamps = {path: path.stat().st_mtime_ns for path in self.files if path.exists()}
        with tempfile.TemporaryFile() as stdout:
            begun = clock.now()
            status = self._wait(environment, stdout.fileno(), limit_seconds)
            seconds = clock.now() - begun
            stdout.seek(0)
            outputs = {"its output": read_output(stdout, self.ignore)}
        for path in self.files:
            if path.exists() and path.stat().st_mtime_ns != stamps.get(path):
                with path.open("rb") as file:
                    outputs[str(path)] = read_output(file, self.ignore)
        team, shrunk, libraries = 0, 0, set[str]()
        for page in (arrival.page for arrival in self.pages.collect()):
            team, shrunk = max(team, page.header().team), shrunk + int(page.slots["shrunk"].sum())
            libraries |= {decode(bytes(name)) for name in page.names[page.slots["shrunk"] > 0]}
        return _Run(status, seconds, outputs, team, shrunk, libraries)

    def _wait(self, environment: dict[bytes, bytes], stdout: int, limit_seconds: float) -> int | None:
        quiet = subprocess.DEVNULL
        with subprocess.Popen(
            self.command, stdin=quiet, stdout=stdout, stderr=quiet, env=environment, start_new_session=True
        ) as process:
            try:
                return process.wait(None if math.isinf(limit_seconds) else limit_seconds)
            except subprocess.TimeoutExpired:
                return None
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)


def verify_command(
    command: Sequence[str],
    runs: int,
    files: Sequence[Path],
    ignore: Sequence[re.Pattern[bytes]],
    tolerance: float,
    starting: Callable[[str], None],
) -> Verification:
    """`starting` is given the title of each run, as it begins."""
    probe_setup = ProbeSetup(wanted=True, blas=False, private=True)
    try:
        if probe_setup.listener is None:
            raise UserError("verify needs the probe; install a C compiler, and then trimtab again")
        pages = PageListener(probe_setup.listener)
        return _verify(
            _Runner(command, files, ignore, probe_setup.variables, pages, starting), runs, tolerance
        )
    finally:
        probe_setup.close()


def _verify(runner: _Runner, runs: int, tolerance: float) -> Verification:
    first = runner.run("ordinary run 1 of 2", 0, math.inf)
    if first.status:
        raise UserError(f"the command fails by itself, with status {first.status}; run it alone to see why")
    for path in runner.files:
        if str(path) not in first.outputs:
            raise UserError(f"the command did not write {path}; check the name given to --file")
    if first.team < 2:
        return Verification(
            "inconclusive",
            "The command ran no OpenMP team of two or more threads, so nothing could be shrunk.",
        )
    second = runner.run("ordinary run 2 of 2", 0, math.inf)
    if (
        any(len(lines) != len(second.outputs.get(name, ())) for name, lines in first.outputs.items())
        or second.status
    ):
        return Verification(
            "inconclusive", "Two ordinary runs gave different numbers of lines. Leave some out with --ignore."
        )

    limit = PATIENCE_SECONDS + 2 * first.team * max(first.seconds, second.seconds)
    agreements: list[Agreement] = []
    shrunk, libraries = 0, set[str]()
    for number in range(1, runs + 1):
        tried = runner.run(f"shrunk run {number} of {runs}", 1 + int.from_bytes(os.urandom(6)), limit)
        if tried.status is None:
            return Verification("hung", f"Shrunk, the command had not ended after {limit:.0f} s. {UNSAFE}")
        if tried.status:
            how = (
                f"was killed by signal {-tried.status}"
                if tried.status < 0
                else f"exited with status {tried.status}"
            )
            return Verification("crashed", f"Shrunk, the command {how}. {UNSAFE}")
        for name, lines in first.outputs.items():
            found = compare(lines, second.outputs.get(name, []), tried.outputs.get(name, []), tolerance)
            if isinstance(found, Mismatch):
                return Verification(
                    "differs", f"Shrunk, {name} has {found.found} in place of {found.expected}. {UNSAFE}"
                )
            agreements.append(found)
        shrunk, libraries = shrunk + tried.shrunk, libraries | tried.libraries

    compared, ignored, rounded = (sum(counts) for counts in zip(*agreements, strict=True))
    if not shrunk:
        return Verification("inconclusive", "By chance no region was shrunk. Give more --runs.")
    if not compared:
        return Verification(
            "inconclusive", "The command printed nothing steady to compare. Name its result with --file."
        )
    same = "the same, up to rounding," if rounded else "the same"
    text = f"The answer was {same} in {counted(runs, 'run')} with {counted(shrunk, 'shrunk region')}."
    if ignored:
        text += f" Left out: {counted(ignored // runs, 'word')} on lines that vary between ordinary runs."
    text += " That is evidence for --allow shrink on this case, not proof. The regions were in:"
    return Verification("rounding" if rounded else "same", text, sorted(libraries))
