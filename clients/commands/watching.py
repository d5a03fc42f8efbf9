"""`run` and `watch`."""

import contextlib
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click

from ...actuators.base import ALLOWANCES
from ...actuators.shrinkable import read_list
from ...core import paths
from ...core.cpulist import name_cpus, parse_cpulist
from ...core.errors import UserError, suggest
from ..output import say
from . import options

if TYPE_CHECKING:
    from ...daemon.supervisor.supervise import FinishedRun
    from ...experiments.tuning.applying import TunedStart


_shared_options = options.together(
    click.option("--observe", is_flag=True, help="Record and advise, but change nothing."),
    click.option("--exact", is_flag=True,
                 help="Leave the arithmetic alone: change no thread count, and tune no knob."),
    click.option("--allow", metavar="threads,shrink,slice", multiple=True,
                 help="threads: limit BLAS pools and listed OpenMP regions, which can move rounding. shrink: "
                      "also any OpenMP team (try `trimtab verify` first). slice: stop and resume the "
                      "job, in turns with others that allow it."),
    click.option("--no-probe", is_flag=True, help="Load nothing into the job. Pinning still works."),
    click.option("--counters", is_flag=True, help="Record performance counters, such as cycles."),
    click.option("--profile", is_flag=True,
                 help="Sample functions from the start, and not only once a finding calls for it."),
    click.option("--cpus", metavar="LIST", help="Move threads only among these CPUs, such as 0-3,8."),
    click.option("--rules", type=options.FILE, help="Use this rule file, not the shipped one."),
    click.option("--tag", "tags", metavar="KEY=VALUE", multiple=True, help="Store a tag with the run."),
    options.tolerance("scale"),
    options.interval("How often to record. [default: 0.2 for the first minute, then 1]"),
)  # fmt: skip


def _check(
    cpus: str | None,
    rules: Path | None,
    tags: tuple[str, ...],
    interval: float | None,
    allow: tuple[str, ...],
    tolerances: tuple[str, ...],
    **flags: bool,
) -> dict[str, Any]:
    """Every mistake is found before the job starts."""
    if cpus is not None and not parse_cpulist(cpus):
        raise UserError("--cpus is empty; write it like 0-3,8")
    allowed = sorted({word.strip().lower() for listed in allow for word in listed.split(",")} - {""})
    if unknown := [word for word in allowed if word not in ALLOWANCES]:
        raise UserError(f"--allow does not take '{unknown[0]}'; {suggest(unknown[0], ALLOWANCES)}")
    if flags["exact"] and (barred := [word for word in allowed if word in ("threads", "shrink")]):
        raise UserError(f"--exact rules out --allow {barred[0]}; give only one of them")
    base, shares = None, {}
    if tolerances:
        from ...core.tolerances import parse_tolerances
        from ...sensors.catalogue import METRICS

        shares = parse_tolerances(tolerances, METRICS)
    if rules:
        from ...rules.loader import load_live_rules

        base = load_live_rules(rules)
        if flags["exact"] and base.start and (base.start.threads or base.start.environment):
            raise UserError(
                f"--exact rules out the 'start' section of {rules}, which sets threads or"
                f" variables; give only one of them"
            )
    return flags | {
        "allow": allowed,
        "shrinkable": read_list(),
        "cpus": parse_cpulist(cpus) if cpus else None,
        "rules": base,
        "tags": options.pairs(tags, "tag", "size=large"),
        "interval_seconds": interval,
        "tolerances": shares,
    }


def _summary(outcome: "FinishedRun") -> list[str]:
    from ...reports.run.summary import summarise

    return list(summarise(outcome.job, outcome.records, stored=outcome.stored))


@click.command(context_settings={"allow_interspersed_args": False})
@_shared_options
@click.option("--tuned", is_flag=True, help="Start it as `trimtab tune` found best.")
@click.option("--receipt", type=click.Path(path_type=Path), hidden=True)
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def run(command: tuple[str, ...], no_probe: bool, tuned: bool, receipt: Path | None, **given: Any) -> None:
    """Run a command: watch it, repair it, and store the run.

    Its input, output, terminal, signals and exit status are its own. The summary goes to stderr.

    \b
    Example:
      trimtab run --tag size=large -- mpirun -np 2 lmp -in in.lj
    """
    from ...daemon.supervisor.launch import CannotRunError, reserve_standard_descriptors

    reserve_standard_descriptors()
    checked = _check(**given)
    own = frozenset(os.sched_getaffinity(0))
    if not (cpus := own & (checked["cpus"] or own)):
        raise UserError(f"--cpus names none of the CPUs that trimtab may use; choose among {name_cpus(own)}")
    prefix, variables = [], {}
    if (start := checked["rules"] and checked["rules"].start) and not checked["observe"]:
        from ...actuators.start import start_with

        prefix, variables, _ = start_with(start.threads, start.pinning, cpus)
        variables |= start.environment
    argv, changes, applied = command, dict[str, str | None](variables), None
    if tuned:
        from ...experiments.tuning.applying import apply_tuned

        applied = apply_tuned(command, exact=checked["exact"])
        say(*applied.lines)
        argv, changes = applied.argv, applied.variables | changes
    if {"threads", "shrink"} & set(checked["allow"]) and not checked["observe"]:
        from ...actuators.start import start_with, threads_for_quota

        if threads := threads_for_quota(argv, changes, cpus):
            checked["quota_threads"] = threads
            changes |= start_with(threads, "none", cpus).variables
    try:
        _supervise([*prefix, *argv], command, changes, cpus, checked, no_probe, receipt, applied)
    except CannotRunError as error:
        say(f"trimtab: {error}")
        sys.exit(error.status)


def _supervise(
    argv: Sequence[str], command: Sequence[str], variables: Mapping[str, str | None], cpus: frozenset[int],
    checked: dict[str, Any], no_probe: bool, receipt: Path | None, applied: "TunedStart | None",
) -> NoReturn:  # fmt: skip
    """`argv` is what is started, and `command` what the user gave."""
    from ...daemon.supervisor.launch import Launch, replace_process
    from ...daemon.supervisor.limits import tight_limit
    from ...daemon.supervisor.probe_setup import ProbeSetup, reflex_wait
    from ...daemon.supervisor.run import RunRequest, Supervisor, new_key

    if limit := tight_limit():
        say(f"trimtab: {limit}, so the job runs unwatched, with all of that to itself.")
        replace_process(argv, variables)
    if preloaded := variables.get("LD_PRELOAD"):
        os.environ["LD_PRELOAD"] = preloaded  # for the probe to be added to
    probe_setup = ProbeSetup(
        wanted=not no_probe,
        command=argv,
        blas=not (checked["exact"] or checked["observe"]),
        reflex_wait=None if checked["observe"] else reflex_wait(checked["rules"]),
    )
    with contextlib.closing(probe_setup):
        # An experiment's run waits until trimtab has started, which would otherwise slow the settings that
        # use every CPU.
        launch = Launch(
            argv,
            {**variables, **probe_setup.variables},
            probe_setup.listener and probe_setup.listener.fileno(),
            held=bool(receipt),
            sliced="slice" in checked["allow"],
        )
        request = RunRequest(new_key(), command, cpus, checked, receipt, _summary)
        for line in Supervisor(launch, request, probe_setup).follow():
            say(line)
    if not receipt and os.access(paths.state_folder() / "tuned", os.F_OK):
        from ...experiments.tuning.applying import after_run

        seconds = (launch.ended_clock or 0) - launch.started_clock if launch.returncode == 0 else None
        for line in after_run(command, applied, seconds):
            say(line)
    launch.exit_alike()


@click.command()
@_shared_options
@click.argument("pid", type=click.IntRange(1, 2**31 - 1))
def watch(pid: int, **given: Any) -> int:
    """Watch and repair a process tree that is already running.

    It ends when the tree does. Ctrl-C undoes any change and leaves the job running.

    \b
    Example:
      trimtab watch $(pgrep -n gmx)
    """
    from ...daemon.supervisor.supervise import Options, supervise_watch

    del given["no_probe"]  # nothing can be loaded into a running job

    def adopted(job: str) -> None:
        say(f"trimtab: watching {pid} as job {job}. Ctrl-C undoes any change and leaves it running.")

    if outcome := supervise_watch(pid, Options(**_check(**given)), adopted, say):
        say(*_summary(outcome))
    return 1 if outcome and outcome.failure else 0
