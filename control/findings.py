"""The one list of a run's findings: the rules' and the detectors', ranked by the seconds that they cost."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from ..core.errors import UserError
from ..core.records import Action, Finding
from .cures.catalogue import cure_of
from .cures.cure import Cure, number
from .detectors.base import RunTotals
from .detectors.catalogue import detectors

# Trouble that lasted for less of the run than this, repaired or not, asks for no change.
MIN_ADVISED_SHARE = 0.1
# A gain that saved less than these would be lost in the difference between one run and the next.
MIN_SAVED_SHARE = 0.05
MIN_SAVED_SECONDS = 0.2

HARMLESS_WORKERS_PER_CPU = 2

TOO_MANY_THREADS = ("teams_too_large", "spinning", "blas_too_large", "oversubscribed")
CROWDING = (*TOO_MANY_THREADS, "contended", "throttled")
STACKING = ("stacked", "stacked_across_numa", "confined")
SYMPTOMS = ("cpu_wait", "kernel_time", "mpi_time", "unused_cpus", "remote_memory")
"""These give way to any other cause, which either explains them or has a measured cost."""
# For each kind, the rules' input that says what share of the time was lost while it held.
_LOST_SHARES = {
    "io_wait": "blocked_share",
    "straggler": "lag",
    "slow_node": "node_lag",
    "imbalance": "lost_share",
}


class Diagnosis(NamedTuple):
    """What was wrong with a run. Each list has the costliest first."""

    findings: list[Finding]
    """Those that are shown come before the rest."""
    shown: list[Finding]
    """Without those that merely follow from another."""
    causes: list[Finding]
    """Those of them that lasted long enough to ask for a change."""
    cures: list[Cure]
    """One for each cause."""
    failures: list[str]
    """Of detectors, in words."""


def _seconds_in_force(action: Action, wall_seconds: float) -> float:
    return max(
        min(wall_seconds if action.undone_at is None else action.undone_at, wall_seconds) - action.at, 0
    )


def saved_seconds(action: Action, run: RunTotals) -> float | None:
    """Going by the low end of its gain. None where the clock would not show it."""
    # A quota lets the job run in bursts, so a trial's short windows say little about the whole run.
    if action.gain_low is None or any(finding.kind == "throttled" for finding in run.findings):
        return None
    saved = (action.gain_low - 1) * _seconds_in_force(action, run.wall_seconds)
    return round(saved, 3) if saved >= max(MIN_SAVED_SHARE * run.wall_seconds, MIN_SAVED_SECONDS) else None


def unexplained(findings: Sequence[Finding]) -> list[Finding]:
    """Without those that merely follow from another."""
    kinds = {finding.kind for finding in findings}
    explained = {kind for finding in findings for kind in finding.explains}
    return [f for f in findings if f.kind not in explained and kinds.isdisjoint(f.unless)]


def _with_cost(finding: Finding, run: RunTotals) -> Finding:
    """For one of the rules' findings, which know only how long they held."""
    wait, busy = run.total("wait"), run.total("cpu")
    if finding.cost_seconds is not None:
        return finding
    if _is_harmless(finding, run):
        cost = 0.0
    elif finding.kind in (*CROWDING, *STACKING) and wait:
        cost = min(finding.seconds, run.wall_seconds * wait / max(wait + busy, run.wall_seconds))
        # Where other programs and its own threads both crowd it, each has its part of the wait.
        foreign, surplus = number(finding, "foreign"), number(finding, "asked") - len(run.job.cpus)
        if finding.kind in ("contended", "oversubscribed") and min(foreign, surplus) > 0:
            cost *= (foreign if finding.kind == "contended" else surplus) / (foreign + surplus)
    elif isinstance(share := finding.evidence.get(_LOST_SHARES.get(finding.kind, "")), float):
        cost = finding.seconds * share
    else:
        return finding
    return replace(finding, cost_seconds=round(cost, 3))


def _extent(finding: Finding, run: RunTotals) -> float:
    """How long it lasted. A repair hides its own symptom, so the time that one was in force counts."""
    repairs = (a for a in run.actions if a.finding == finding.kind and not a.is_loss)
    repaired = sum(_seconds_in_force(action, run.wall_seconds) for action in repairs)
    return max(finding.seconds, finding.cost_seconds or 0) + repaired


def _is_explained(finding: Finding, others: Sequence[Finding], run: RunTotals) -> bool:
    """One of the rules' findings does not explain another that lasted over twice as long."""
    extent = min(_extent(finding, run), run.wall_seconds)
    return any(
        finding.kind in other.explains
        or (other.kind in finding.unless and (other.fatal or 2 * _extent(other, run) >= extent))
        for other in others
    )


def _is_the_jobs(finding: Finding, run: RunTotals) -> bool:
    """Stalls on memory are often counted for the whole node, and may be another program's."""
    used = finding.evidence.get("memory_use")
    if finding.kind != "memory_pressure" or not isinstance(used, float):
        return True
    return used > 0.5 or run.total("major_faults") > 100 * run.wall_seconds


def _is_harmless(finding: Finding, run: RunTotals) -> bool:
    """A few too many workers of one thread each wait their turns, and keep the CPUs at useful work."""
    serial_workers = number(finding, "team") == 1 and not number(finding, "ranks") > 1
    few = 1 < number(finding, "workers") <= HARMLESS_WORKERS_PER_CPU * len(run.job.cpus)
    return finding.kind == "oversubscribed" and serial_workers and few


def all_findings(run: RunTotals) -> tuple[list[Finding], list[str]]:
    """Copies of the rules' findings, with the detectors'; and a sentence for each detector that failed."""
    findings = [replace(_with_cost(finding, run)) for finding in run.findings if _is_the_jobs(finding, run)]
    failures = []
    for name, detect in detectors().items():
        try:
            findings += [replace(found, end=found.end or run.wall_seconds) for found in detect(run)]
        except Exception as error:
            failures.append(f"The {name} detector failed: {error!r}.")
    return findings, failures


def diagnose(run: RunTotals) -> Diagnosis:
    findings, failures = all_findings(run)

    def rank(finding: Finding) -> tuple[bool, bool, float]:
        cost = finding.seconds if finding.cost_seconds is None else finding.cost_seconds
        hidden = _extent(finding, run) - max(finding.seconds, cost)
        return not finding.fatal, finding.kind in SYMPTOMS, -cost - hidden

    findings.sort(key=rank)
    lasting = [f for f in findings if f.fatal or _extent(f, run) >= MIN_ADVISED_SHARE * run.wall_seconds]
    lasting = [finding for finding in lasting if not _is_harmless(finding, run)]
    causes = [finding for finding in lasting if not _is_explained(finding, lasting, run)] or lasting
    if any(finding.kind not in SYMPTOMS for finding in causes):
        causes = [finding for finding in causes if finding.kind not in SYMPTOMS]
    if any(finding.kind == "throttled" for finding in causes):  # under a quota, any team is too large
        causes = [finding for finding in causes if finding.kind not in TOO_MANY_THREADS]
    passing = [f for f in unexplained(findings) if f not in lasting and f.kind not in SYMPTOMS]
    if passing and not run.job.scheduler:  # idle CPUs that were not reserved are not worth a second line
        causes = [finding for finding in causes if finding.kind != "unused_cpus"]
    cures = []
    for finding in findings:
        try:
            cure = cure_of(finding, run) if finding in causes else Cure()
        except UserError as error:
            cure = Cure()
            failures.append(f"There is no advice, since {error}.")
        if finding in causes:
            cures.append(cure)
        # Causes with one origin name it once.
        if cure.cause and not any(cure.cause in other.text for other in causes):
            finding.text += f" {cure.cause}"
        finding.advice = cure.words()
    shown = [*causes, *passing]
    findings = [*shown, *(finding for finding in findings if finding not in shown)]
    return Diagnosis(findings, shown, causes, cures, list(dict.fromkeys(failures)))
