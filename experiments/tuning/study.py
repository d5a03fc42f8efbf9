"""One search on real runs. It is an experiment whose methods are the candidates, and whose trials grow.

The experiment's folder also holds tuning.json: the changes that the first run suggested, and whether the
search has ended. Resuming plays the search again on the stored results, and runs what is missing.
"""

import contextlib
import math
import os
import re
import shlex
import time
from collections.abc import Callable, Mapping, Sequence
from ctypes.util import find_library
from itertools import count
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import msgspec

from ...control.advice import Next, next_time
from ...control.detectors.base import RunTotals
from ...control.findings import diagnose
from ...core.answers import read_output
from ...core.atomic_write import atomic_write
from ...core.errors import UserError
from ...core.programs import program_of
from ...core.records import Memory
from ...store.reader import Run
from ..results import Experiment, Result, experiments_folder
from ..spec import ENERGY, METHOD, TIME, Factor, Method, PlannedTrial, Response, Spec, literal
from .candidates import FirstRun, found_changes, user_changes
from .changes import StartChange, start_of
from .outputs import Answer, Outputs, Reference
from .search import FEWEST_PAIRS, Candidate, Conclusion, Outcome, Planned, Search, SearchBudget
from .stored import Goal, Machine, Tuned, digest, program_files

STATE = "tuning.json"
BASELINE = "baseline"
# The first run, a bare one, one candidate, and the final pairs.
FEWEST_RUNS = 3 + 2 * FEWEST_PAIRS
# A candidate must leave this much of the job's memory limit free.
MEMORY_MARGIN = 0.1
_PEAK = "largest_process_bytes"
_SETTINGS = re.compile(r"[GK]?O?MP_|OMPI_|MKL_|OPENBLAS_|MALLOC_|GLIBC_|LD_|.*_THREADS$")


class TuneRequest(msgspec.Struct, kw_only=True):
    """What `tune` was asked to do."""

    argv: list[str]
    factors: dict[str, list[str]]
    allow_threads: bool
    runs: int
    budget_seconds: float | None
    check: bool
    files: list[str]
    ignore: list[str]
    tolerance: float
    stdin: str | None
    sbatch: list[str] | None
    """None to run here."""
    goal: Goal = "time"

    def placeholders(self) -> dict[str, str]:
        """Each with the baseline's level."""
        named = (name for name in self.factors if any(f"{{{name}}}" in word for word in self.argv))
        return {name: self.factors[name][0] for name in named}


class _State(msgspec.Struct):
    """What a search needs in order to resume, besides its results."""

    changes: list[StartChange] | None = None
    withheld: list[str] = []
    by_hand: list[str] = []
    startup_seconds: float = 0.0
    memory_factor: float = 1.0
    """The whole job's peak over its largest process's."""
    finished: bool = False


class Findings(NamedTuple):
    """All that a search found."""

    tuned: Tuned
    conclusion: Conclusion
    results: list[Result]
    baseline_bytes: float
    peak_bytes: float
    limit_bytes: int | None
    withheld: list[str]
    """The changes that needed --allow threads."""
    by_hand: list[str]


def label(candidate: Candidate) -> str:
    return " + ".join(candidate) or BASELINE


def _outcome(result: Result) -> Outcome:
    seconds = result.values[TIME] if result.status == "ok" else None
    return Outcome(seconds, result.elapsed_seconds, result.values.get(ENERGY))


class Study:
    """Takes a request from its first run to its result."""

    def __init__(
        self, request: TuneRequest, environment: Mapping[str, str], open_run: Callable[[str], Run],
        warn: Callable[[str], None],
    ) -> None:  # fmt: skip
        self._request = request
        self._environment = environment
        self._open_run = open_run
        self._warn = warn
        self._ignore = [re.compile(pattern.encode()) for pattern in request.ignore]
        self._changes: dict[str, StartChange] = {}
        self._results: list[Result] = []
        self._answers: dict[Candidate, set[Answer]] = {}
        self._reference: Reference | None = None
        self.experiment, self._state = self._open()

    def _open(self) -> tuple[Experiment, _State]:
        """The unfinished search for the same request, program and settings; or else a new one."""
        request = self._request
        stamps = [
            str(Path(path).stat().st_mtime_ns) for path in program_files(request.argv) if Path(path).exists()
        ]
        settings = sorted(
            f"{name}={value}" for name, value in self._environment.items() if _SETTINGS.match(name)
        )
        place = (
            [] if request.sbatch is not None else [os.uname().nodename, str(sorted(os.sched_getaffinity(0)))]
        )
        key = digest(msgspec.json.encode(request).decode(), str(Path.cwd()), *stamps, *settings, *place)
        program = re.sub(r"[^\w.+-]+", "-", program_of(request.argv))[:40]
        first = name = f"tune-{program}-{key[:6]}"
        numbers = count(2)
        while (folder := experiments_folder() / name).exists():
            with contextlib.suppress(OSError, ValueError):
                if not (state := msgspec.json.decode((folder / STATE).read_bytes(), type=_State)).finished:
                    return Experiment(folder), state
            name = f"{first}-{next(numbers)}"
        return Experiment.begin(self._first_spec(name), Path.cwd()), _State()

    def _first_spec(self, name: str) -> Spec:
        request = self._request
        return Spec(
            name=name,
            problem=f"Tuning {shlex.join(request.argv)[:200]}",
            methods={BASELINE: self._method(())},
            factors={METHOD: Factor({BASELINE: [BASELINE]})},
            design="adaptive",
            blocks=1,
            warmups=0,
            responses={name: Response() for name in ([ENERGY, TIME] if request.goal == "energy" else [TIME])},
            slurm=request.sbatch or [],
            watch="never",
            stdin=request.stdin,
            outputs=request.files,
        )

    def _save_state(self) -> None:
        with atomic_write(self.experiment.folder / STATE) as file:
            file.write(msgspec.json.format(msgspec.json.encode(self._state)))

    def _start(self, changes: Sequence[StartChange]) -> Next:
        return start_of(changes, self._request.argv, self._request.placeholders(), self._environment)

    def _method(self, candidate: Candidate) -> Method:
        start = self._start([self._changes[name] for name in candidate])
        variables = {name: literal(value) for name, value in start.set.items()}
        return Method([literal(word) for word in start.argv], environment=variables, unset=start.unset)

    def run(self, conduct: Callable[[Experiment], None], startup_seconds: float) -> Findings:
        """`conduct` does the experiment's remaining trials."""
        self._conduct = conduct
        self._state.startup_seconds = self._state.startup_seconds or startup_seconds
        self._save_state()
        try:
            baseline = self._first_runs()
            self._choose_changes(baseline[0])
        except UserError:
            # Once the command is mended, its failed runs must not be played again.
            self._state.finished = not self.experiment.remaining()
            self._save_state()
            raise
        search = Search(
            list(self._changes.values()), list(map(_outcome, baseline)),
            SearchBudget(self._request.runs - len(self._results), self._seconds_left()), self._measure,
            spread=self._request.sbatch is not None,
        )  # fmt: skip
        findings = self._findings(search.run())
        self._state.finished = True
        self._save_state()
        return findings

    def _seconds_left(self) -> float:
        spent = self._state.startup_seconds + sum(result.elapsed_seconds for result in self._results)
        return (self._request.budget_seconds or math.inf) - spent

    def _trials(self, planned: Sequence[tuple[Candidate, int, float | None]]) -> list[Result]:
        """Adds them to the experiment, unless it has them from before an interruption."""
        spec, first = self.experiment.spec, len(self._results)
        trials = [PlannedTrial(block, {METHOD: label(one)}, limit) for one, block, limit in planned]
        if len(spec.trials) == first:
            methods = spec.methods | {label(one): self._method(one) for one, _, _ in planned}
            self.experiment.replace_spec(
                msgspec.structs.replace(
                    spec, methods=methods, factors={METHOD: Factor({name: [name] for name in methods})},
                    trials=[*spec.trials, *trials], blocks=max(spec.blocks, trials[-1].block),
                )
            )  # fmt: skip
        elif spec.trials[first : first + len(trials)] != trials:
            self._state.finished = True
            self._save_state()
            raise UserError(f"the search in {self.experiment.folder} cannot be resumed; run this again")
        if not self.experiment.done().issuperset(range(first + 1, first + len(trials) + 1)):
            self._conduct(self.experiment)
        self._results += self.experiment.results()[first : first + len(trials)]
        return self._results[first:]

    def _outputs(self, result: Result) -> Outputs:
        kinds = {"its output": "out"} | {name: f"file{i}" for i, name in enumerate(self._request.files)}
        outputs = {}
        for name, kind in kinds.items():
            with self.experiment.log(result.trial, kind).open("rb") as file:
                outputs[name] = read_output(file, self._ignore)
        return outputs

    def _baseline_run(self, block: int) -> Result:
        budget = self._request.budget_seconds
        limit = None if budget is None else round(max(self._seconds_left(), budget / 2), 1)
        (result,) = self._trials([((), block, limit)])
        if result.status == "timeout":
            raise UserError("the command had not ended when the budget ran out; give a larger --budget")
        if result.status != "ok":
            raise UserError(
                f"the command fails by itself ({result.problem}), so there is nothing to tune; its output is"
                f" in {self.experiment.log(result.trial, 'err')}"
            )
        return result

    def _first_runs(self) -> list[Result]:
        """One under watch, which also warms the caches. Gives the bare ones that follow."""
        watched = self._baseline_run(0)
        bare = [self._baseline_run(1)]
        if bare[0].values.get(ENERGY) == 0:
            raise UserError("the node's energy meters did not move during a run; tune a longer case")
        runs_left = self._seconds_left() / bare[0].elapsed_seconds
        if runs_left < FEWEST_RUNS - 2:
            enough = (self._request.budget_seconds or 0) - self._seconds_left() + 9 * bare[0].elapsed_seconds
            raise UserError(
                f"a run takes {bare[0].values[TIME]:.3g} s, so the budget is too small to try and prove"
                f" anything; give --budget {math.ceil(enough)} or more"
            )
        if min(runs_left, self._request.runs - 2) >= 2 * FEWEST_RUNS:
            bare.append(self._baseline_run(1))
        if self._request.check:
            self._learn_answer(watched, bare)
        return bare

    def _learn_answer(self, watched: Result, bare: list[Result]) -> None:
        outputs = self._outputs(bare[0])
        self._reference = reference = Reference(outputs, self._request.tolerance)
        remedy = "fix its seed, leave lines out with --ignore REGEX, or give --no-check"
        # A first run may also say that it downloads or compiles something, so it is only the last resort.
        other = bare[1] if len(bare) > 1 else watched
        if unlike := reference.add(self._outputs(other)):
            raise UserError(f"the command differs from itself ({unlike}); {remedy}")
        varying = reference.varying()
        if varying and reference.check(outputs).answer == "unchecked":
            raise UserError(f"the command differs from itself ({varying.text}); {remedy}")
        if varying:
            self._warn(f"The command differs from itself: {varying.text}. Only what is steady is compared.")

    def _first_run(self, bare: Result) -> FirstRun:
        watched, facts = self._results[0], bare.provenance
        # A short run may end before its libraries are seen, so those that it is linked with are added.
        libraries = set(facts.get("libraries", "").split())
        advice, kinds, workers = Next(), frozenset[str](), 1
        with contextlib.suppress(UserError), self._open_run(watched.run or "?") as stored:
            run = RunTotals.of_run(stored)
            diagnosis = diagnose(run)
            advice = next_time(run, diagnosis)
            if advice.argv == run.job.argv or run.job.argv != self._start([]).argv:
                advice.argv = []
            kinds = frozenset(finding.kind for finding in diagnosis.findings)
            libraries |= run.libraries
            used = [run.totals[task.key].get("process_user", 0.0) for task in run.processes]
            workers = sum(seconds > max(used) / 4 for seconds in used)
            peak = max((record.peak_bytes for record in run.records(Memory)), default=0)
            if workers > 1:
                self._state.memory_factor = max(peak / watched.values[_PEAK], 1.0)
        machine, shape = Machine.of(facts), dict(re.findall(r"(\w+)=(\d+)", facts["topology"]))
        return FirstRun(
            argv=self._start([]).argv,
            environment=self._environment,
            advice=advice,
            kinds=kinds,
            libraries=frozenset(libraries),
            workers=workers,
            values=bare.values,
            cpus=machine.cpus,
            cores=max(machine.cpus * int(shape["cores"]) // int(shape["cpus"]), 1),
            quota=float(machine.quota) if machine.quota else None,
            huge_pages=facts.get("transparent_huge_pages") == "madvise",
            glibc=tuple(map(int, re.findall(r"\d+", os.confstr("CS_GNU_LIBC_VERSION") or "")[:2])),
        )

    def _choose_changes(self, bare: Result) -> None:
        state, request = self._state, self._request
        if state.changes is None:
            first = self._first_run(bare)
            found = found_changes(first, request.placeholders(), find_library)
            allowed = [change for change in found if request.allow_threads or not change.threads]
            state.withheld = [change.name for change in found if change not in allowed]
            state.by_hand = first.advice.by_hand
            state.changes = []
            starts = [self._effect([])]
            for change in (*user_changes(request.factors, request.placeholders()), *allowed):
                named = any(change.name == other.name for other in state.changes)
                if not named and (start := self._effect([change])) not in starts:
                    starts.append(start)
                    state.changes.append(change)
            self._save_state()
        self._changes = {change.name: change for change in state.changes}

    def _effect(self, changes: Sequence[StartChange]) -> tuple[dict[str, str], list[str]]:
        start = self._start(changes)
        kept = {name: value for name, value in self._environment.items() if name not in start.unset}
        return kept | start.set, start.argv

    def _measure(self, planned: list[Planned]) -> list[Outcome]:
        results = self._trials(planned)
        # The baseline's runs first, since they may show that more of the output varies.
        for one, result in sorted(
            zip(planned, results, strict=True), key=lambda pair: len(pair[0].candidate)
        ):
            if result.status == "ok":
                self._check(one.candidate, result)
        return list(map(_outcome, results))

    def _check(self, candidate: Candidate, result: Result) -> None:
        """Records it as failed if its answer or its memory rules it out."""
        if self._reference and not candidate:
            if unlike := self._reference.add(self._outputs(result)):
                result.status, result.problem = "wrong", f"the command differs from itself: {unlike}"
        elif self._reference:
            answer, difference = self._reference.check(self._outputs(result))
            if answer:
                self._answers.setdefault(candidate, set()).add(answer)
            else:
                result.status, result.problem = "wrong", difference
        limit, peak = self._limit_bytes(), result.values[_PEAK] * self._state.memory_factor
        grown = candidate and peak > 1.05 * self._peak_bytes(())
        if result.status == "ok" and limit and grown and peak > (1 - MEMORY_MARGIN) * limit:
            result.status = "memory"
            result.problem = (
                f"it took {peak / 2**20:,.0f} MiB, too near the limit of {limit / 2**20:,.0f} MiB"
            )
        if result.status != "ok":
            self.experiment.record(result)

    def _limit_bytes(self) -> int | None:
        return int(self._results[0].provenance.get("memory_limit_bytes", 0)) or None

    def _peak_bytes(self, candidate: Candidate) -> float:
        own = [
            r for r in self._results if r.block and r.setting[METHOD] == label(candidate) and r.status == "ok"
        ]
        return max(result.values[_PEAK] for result in own) * self._state.memory_factor

    def _answer(self, winner: Candidate) -> Answer:
        if not (reference := self._reference) or ((varying := reference.varying()) and varying.is_result):
            return "unchecked"
        answers = (
            self._answers[winner] if winner else {reference.check(self._outputs(self._results[1])).answer}
        )
        return next(answer for answer in ("unchecked", "rounding", "same") if answer in answers)

    def _findings(self, conclusion: Conclusion) -> Findings:
        winner, speedup = conclusion.winner, conclusion.speedup if conclusion.winner else None
        changes = [self._changes[name] for name in winner]
        start = self._start(changes)
        # The final pairs, if there is a winner; or else all the bare runs.
        judged = self._results[-2 * speedup.pairs :] if speedup else self._results[1:]

        def usual(candidate: Candidate, response: str) -> float:
            own = (r for r in judged if r.setting[METHOD] == label(candidate) and r.status == "ok")
            return geometric_mean(result.values[response] for result in own)

        for_energy = self._request.goal == "energy"
        tuned = Tuned(
            command=self._request.argv,
            machine=Machine.of(self._results[1].provenance),
            experiment=self.experiment.spec.name,
            tuned_unix=time.time(),
            won=bool(winner),
            set=start.set,
            unset=start.unset,
            argv=start.argv,
            before={
                name: self._environment[name]
                for name in (*start.set, *start.unset)
                if name in self._environment
            },
            threads=any(change.threads for change in changes),
            speedup=speedup.value if speedup else 1.0,
            low=speedup.low if speedup else 1.0,
            high=speedup.high if speedup else 1.0,
            baseline_seconds=usual((), TIME),
            seconds=usual(winner, TIME),
            goal=self._request.goal,
            baseline_joules=usual((), ENERGY) if for_energy else None,
            joules=usual(winner, ENERGY) if for_energy else None,
            answer=self._answer(winner),
        )
        return Findings(
            tuned, conclusion, self._results,
            self._peak_bytes(()), self._peak_bytes(winner), self._limit_bytes(), self._state.withheld,
            self._state.by_hand,
        )  # fmt: skip
