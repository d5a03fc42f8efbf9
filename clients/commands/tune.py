"""`tune`."""

import os
import re
import stat
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ...core.errors import UserError, suggest
from ...core.text import counted, decode
from ..output import say, show, show_json
from . import options

if TYPE_CHECKING:
    from ...experiments.tuning.stored import Goal
    from ...experiments.tuning.study import Findings, TuneRequest

RUNS = 25
MAX_RUNS = 500
MAX_LEVELS = 64
# With more levels than this, the user's own factors get a run each on top of RUNS.
FREE_LEVELS = 3
THREADS_TOLERANCE = 1e-5


def _factors(words: Sequence[str], command: Sequence[str]) -> dict[str, list[str]]:
    factors = {}
    for name, text in options.pairs(words, "factor", "block=64,32,128").items():
        # A level may hold a comma, as OMP_SCHEDULE's do, if the levels are parted by semicolons.
        levels = [level.strip() for level in text.split(";" if ";" in text else ",")]
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise UserError(f"'{name}' cannot name a factor; use letters, digits and _")
        if "" in levels or len(set(levels)) < len(levels):
            raise UserError(f"factor {name} has an empty or repeated level; write it like {name}=64,32,128")
        if not name.isupper() and not any(f"{{{name}}}" in word for word in command):
            raise UserError(f"the command has no {{{name}}}; put that in it, or name a variable in capitals")
        factors[name] = levels
    if sum(map(len, factors.values())) > MAX_LEVELS:
        raise UserError(f"that is over {MAX_LEVELS} levels; for so many, use `trimtab experiment run`")
    return factors


def _input_file() -> str | None:
    """A file on standard input can be given to every run. A pipe could be read only once."""
    try:
        mode, path = os.fstat(0).st_mode, Path("/proc/self/fd/0").readlink()
    except OSError:
        return None
    return str(path) if stat.S_ISREG(mode) and path.exists() else None


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--budget", type=click.FloatRange(1, 1e8), metavar="SECONDS", help="The most time to spend.")
@click.option("--runs", type=click.IntRange(7, MAX_RUNS), help=f"The most runs to make. [default: {RUNS}]")
@click.option(
    "--goal",
    type=click.Choice(["time", "energy"], case_sensitive=False),
    default="time",
    help="What to make least. Energy is that of the node's processors, memory and GPUs. [default: time]",
)
@click.option(
    "--allow",
    metavar="threads",
    multiple=True,
    help="Also try other numbers of threads and ranks, which can move rounding.",
)
@click.option(
    "--factor",
    "factors",
    metavar="NAME=A,B",
    multiple=True,
    help="Also try these levels of {NAME} in the command, where A is the baseline; or of a variable.",
)
@click.option(
    "--file",
    "files",
    multiple=True,
    type=click.Path(dir_okay=False),
    help="Also compare this file, which the command writes.",
)
@click.option(
    "--ignore", metavar="REGEX", multiple=True, help="Leave the lines that match out of the comparison."
)
@click.option(
    "--tolerance",
    type=click.FloatRange(0, 1),
    help="The relative difference between numbers that counts as rounding. "
    f"[default: 0, or {THREADS_TOLERANCE:g} with --allow threads]",
)
@click.option("--no-check", is_flag=True, help="Compare no output.")
@click.option("--slurm", is_flag=True, help="Run each round as a job array.")
@click.option(
    "--sbatch",
    metavar="OPTION",
    multiple=True,
    help="An option for those jobs, such as --sbatch=-c16. [default: --exclusive]",
)
@options.as_json
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def tune(
    command: tuple[str, ...], budget: float | None, runs: int | None, allow: tuple[str, ...],
    factors: tuple[str, ...], files: tuple[str, ...], ignore: tuple[str, ...], tolerance: float | None,
    no_check: bool, slurm: bool, sbatch: tuple[str, ...], goal: "Goal", as_json: bool,
) -> None:  # fmt: skip
    """Find the fastest way to start a command, and prove it.

    It runs the command many times, so use a short case whose files may be overwritten. Run it again to resume
    after an interruption. `trimtab run --tuned` applies the result.

    \b
    Example:
      trimtab tune -- python train.py
      trimtab tune --allow threads --factor block=64,32,128 -- ./solver --block {block}
    """
    began = time.monotonic()
    allowed = {word.strip().lower() for listed in allow for word in listed.split(",")} - {""}
    if unknown := sorted(allowed - {"threads"}):
        raise UserError(f"--allow does not take '{unknown[0]}' here; {suggest(unknown[0], ['threads'])}")
    if budget != budget or tolerance != tolerance:
        raise UserError("--budget and --tolerance take numbers, not nan")
    if sbatch and not slurm:
        raise UserError("--sbatch needs --slurm")
    if no_check and (files or ignore):
        raise UserError("--no-check rules out --file and --ignore; give only one of them")
    for word in (*command, *factors, *files, *ignore, *sbatch, str(Path.cwd())):
        if decode(word) != word:
            raise UserError(f"'{decode(word)}' is not UTF-8, so it cannot be stored; put it in a script")
    for pattern in ignore:
        try:
            re.compile(pattern.encode())
        except (re.error, RecursionError, OverflowError) as error:
            raise UserError(f"--ignore takes a regular expression, but {error}") from None
    levels = _factors(factors, command)

    from ...experiments.tuning.candidates import launcher_in
    from ...experiments.tuning.stored import Results
    from ...experiments.tuning.study import TuneRequest
    from ...reports.study.tuning import describe_tuning, tuning_lines

    launcher = launcher_in(command)
    tasks = [f"--ntasks={launcher.ranks}"] if launcher and launcher.ranks else []
    request = TuneRequest(
        argv=list(command),
        factors=levels,
        allow_threads=bool(allowed),
        runs=runs or RUNS + max(sum(map(len, levels.values())) - FREE_LEVELS, 0),
        budget_seconds=budget,
        check=not no_check,
        files=list(dict.fromkeys(files)),
        ignore=list(ignore),
        tolerance=(THREADS_TOLERANCE if allowed else 0.0) if tolerance is None else tolerance,
        stdin=_input_file(),
        sbatch=[*tasks, *(sbatch or ["--exclusive"])] if slurm else None,
        goal=goal,
    )
    findings = _search(request, time.monotonic() - began)
    if as_json:
        show_json(describe_tuning(findings))
    else:
        show(*tuning_lines(findings))
    Results(command).save(findings.tuned)


def _search(request: "TuneRequest", startup_seconds: float) -> "Findings":
    from ...experiments.results import Experiment
    from ...experiments.spec import METHOD
    from ...experiments.tuning.study import Study
    from ..runs import open_run
    from .experiment_progress import conduct, job_environment, new_runner, progress_bar

    study = Study(request, job_environment(), open_run, say)
    experiment, slurm = study.experiment, request.sbatch is not None
    within = f", for at most {request.budget_seconds:g} s" if request.budget_seconds else ""
    together = ", several at once" if slurm and not request.files else ""
    given = f"{request.stdin} as input" if request.stdin else "no input"
    say(
        f"trimtab: the command will run up to {request.runs} times{within}{together}, with {given}. It will"
        f" overwrite its files each time."
    )
    if before := len(experiment.done()):
        say(f"Resuming after {counted(before, 'run')}.")
    if slurm:
        return study.run(lambda own: conduct(own, slurm=True, wait=True, resuming=False), startup_seconds)

    runner = new_runner(experiment)
    spent = startup_seconds + sum(result.elapsed_seconds for result in experiment.results())
    seconds = request.budget_seconds and request.budget_seconds - spent
    with progress_bar(request.runs - before, seconds, at_most=True) as advance:

        def run_here(own: Experiment) -> None:
            runner.run(
                own.remaining(), lambda trial: advance(trial.number - 1 - before, trial.setting[METHOD])
            )

        try:
            return study.run(run_here, startup_seconds)
        except KeyboardInterrupt:
            say("Stopped. Run this again to resume.")
            raise
