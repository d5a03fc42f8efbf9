"""What a stored result does to one `trimtab run`. Whatever is wrong with the result, the job still starts."""

import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ...core.errors import UserError
from ...core.provenance import system_facts
from ...core.text import series
from ...core.text import variables as variables_in
from ..limits import limit_facts
from .stored import LIST_VARIABLES, Machine, Results, Tuned

RECENT_RUNS = 2
# What `trimtab run` may add to a time that was measured bare.
WATCH_SECONDS = 0.1


class TunedStart(NamedTuple):
    """How the command is to start, and what to say about that."""

    argv: Sequence[str]
    variables: dict[str, str | None]
    """None unsets one."""
    lines: list[str]
    whole: bool = False
    """Whether all of a winning result is in force."""


def this_machine() -> Machine:
    return Machine.of(system_facts() | limit_facts())


def apply_tuned(command: Sequence[str], *, exact: bool) -> TunedStart:
    # As it was given: trimtab has since set thread counts for itself.
    environment = variables_in(Path("/proc/self/environ").read_bytes())
    try:
        tuned = _usable(Results(command), exact)
    except (UserError, OSError) as error:
        return TunedStart(command, {}, [f"trimtab: {error}. It starts as it is."])
    if not tuned.won:
        return TunedStart(tuned.argv, {}, ["trimtab: tune found no better way to start this command."])
    wanted: dict[str, str | None] = {**dict.fromkeys(tuned.unset), **tuned.set}
    kept = [name for name, value in wanted.items() if _is_the_users(name, value, tuned, environment)]
    variables = {name: value for name, value in wanted.items() if name not in kept}
    done = [f"unset {name}" if value is None else f"{name}={value}" for name, value in variables.items()]
    if tuned.argv != list(command):
        done.append(shlex.join(tuned.argv))
    lines = [f"trimtab: tuned, {tuned.gain_words()} when measured: {'; '.join(done)}"] if done else []
    if kept:
        lines.append(f"trimtab: left {series(kept, 8)} as you have set since tuning, so the gain may differ.")
    return TunedStart(tuned.argv, variables, lines, whole=not kept)


def _usable(results: Results, exact: bool) -> Tuned:
    machine = this_machine()
    if not (tuned := results.on(machine)):
        if others := [other.words() for other in results.machines()]:
            raise UserError(
                f"this command was tuned for {series(others)}, not for {machine.words()}; run"
                f" `trimtab tune` here"
            )
        raise UserError("this command has not been tuned; run it once with `trimtab tune`")
    if exact and tuned.threads:
        raise UserError("the tuned start changes thread counts, which --exact rules out")
    for library in tuned.set.get("LD_PRELOAD", "").split(":"):
        if library.startswith("/") and " " not in library and not os.access(library, os.R_OK):
            raise UserError(f"the tuned start needs {library}, which is gone; run `trimtab tune` again")
    return tuned


def _is_the_users(name: str, wanted: str | None, tuned: Tuned, environment: Mapping[str, str]) -> bool:
    now = environment.get(name)
    if now in (tuned.before.get(name), wanted):
        return False
    # The tuned value of a list holds the entries that the user has since removed.
    return now is not None or name in LIST_VARIABLES


def after_run(command: Sequence[str], applied: TunedStart | None, seconds: float | None) -> list[str]:
    """Notes the time of a run that succeeded, and gives what there is to say. `applied` is None for a run
    without --tuned."""
    try:
        if not (results := Results(command)).exist():
            return []
        if not (tuned := results.on(machine := this_machine())) or not tuned.won:
            return []
        if seconds is not None and (applied is None or applied.whole):
            results.add_time(machine, "tuned" if applied else "plain", seconds)
        doubt = _doubt(tuned, results.recent_times(machine, "tuned"), results.recent_times(machine, "plain"))
    except (UserError, OSError):
        return []
    if doubt:
        return [
            f"The tuned start may have stopped helping: {doubt}. Unless its work has grown, tune it again."
        ]
    if applied is None:
        return [f"`trimtab tune` found a start that is {tuned.gain_words()}. Use it with `run --tuned`."]
    return []


def _doubt(tuned: Tuned, own: Sequence[float], plain: Sequence[float]) -> str | None:
    """One slow run shows nothing. Plain runs since are the better yardstick, as the work may have changed."""
    if len(own) < RECENT_RUNS or tuned.goal != "time":
        return None
    best = min(own[-RECENT_RUNS:])
    lately = f"its last {RECENT_RUNS} runs took {best:.3g} s or more"
    slowed = best > 1.1 * tuned.seconds + WATCH_SECONDS
    if plain:
        # A plain run is repaired, so it may match a tuned start that works as well as ever.
        usual = max(plain[-RECENT_RUNS:])
        return f"{lately}, and plain ones {usual:.3g}" if best > (0.95 if slowed else 1.1) * usual else None
    if slowed and best > 0.95 * tuned.baseline_seconds:
        return (
            f"{lately}, where it took {tuned.seconds:.3g} s tuned and {tuned.baseline_seconds:.3g} s untuned"
        )
    return None
