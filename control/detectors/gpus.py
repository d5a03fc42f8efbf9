"""GPUs that a job held and did not use, or could not keep fed."""

from collections.abc import Iterator

from ...core.records import Energy, Finding, GpuUse, JobGpus
from ...core.text import counted
from .base import R, RunTotals, finding

MIN_SECONDS = 5.0
IDLE = 0.01
STARVED = 0.6
# A cause is named if it held for this share of the time that a GPU waited.
MIN_CAUSE_SHARE = 0.5
# A GPU is called unused only if it was seen to be for this share of the time.
MIN_SEEN_SHARE = 0.6


def _on(run: RunTotals, kind: type[R], node: str | None) -> list[R]:
    records = run.records(kind)
    return [record for record in records if node in (None, record.key.rpartition("/")[0] or run.job.host)]


def gpu_uses(run: RunTotals, node: str | None = None) -> list[GpuUse]:
    return [use for record in _on(run, JobGpus, node) for use in record.gpus]


def gpu_seconds(run: RunTotals, node: str | None = None) -> tuple[float, float]:
    """Those that it held, and those of them in which it is known to have run no kernel."""
    records = _on(run, JobGpus, node)
    idle = sum(use.measured_seconds - use.busy_seconds for use in gpu_uses(run, node))
    held = sum(record.count * record.seconds for record in records)
    return held, idle + sum(record.unopened_seconds for record in records)


def energy_joules(run: RunTotals, node: str | None = None) -> float | None:
    """The job's share of what was measured, of the CPUs and of its GPUs."""
    parts = [record.joules for record in _on(run, Energy, node)]
    parts += [use.energy_joules for use in gpu_uses(run, node) if use.energy_joules is not None]
    return sum(parts) if parts else None


def detect(run: RunTotals) -> Iterator[Finding]:
    # Where an agent was restarted a node has several records. The longest stands for it.
    by_length = sorted(run.records(JobGpus), key=lambda node: node.seconds)
    nodes = {node.key.rpartition("/")[0]: node for node in by_length if node.seconds >= MIN_SECONDS}
    yield from _idle(run, list(nodes.values()))
    yield from _starved(run, [use for node in nodes.values() for use in node.gpus])


def _unused(node: JobGpus) -> int:
    enough = MIN_SEEN_SHARE * node.seconds
    never_opened = min(node.count - len(node.gpus), int(node.unopened_seconds / enough))
    idle = [use for use in node.gpus if use.busy_seconds < IDLE * use.measured_seconds]
    return max(never_opened, 0) + sum(use.measured_seconds >= enough for use in idle)


def _idle(run: RunTotals, nodes: list[JobGpus]) -> Iterator[Finding]:
    count, unused = sum(max(node.count, len(node.gpus)) for node in nodes), sum(map(_unused, nodes))
    if not unused:
        return
    reserved = run.job.scheduler and any(node.given for node in nodes)
    if unused < count:
        text = f"{unused} of its {count} GPUs did next to no work."
        advice = "give each GPU a process or rank of its own"
        advice += f", or ask for {counted(count - unused, 'GPU')}" if reserved else ""
    else:
        text = f"Its {'GPU' if count == 1 else f'{count} GPUs'} did next to no work."
        advice = "check that the program was built for the GPU and is told to use it"
        advice += ", or ask for none" if reserved else ""
    found = finding("gpu_idle", text, None, advice=advice, evidence={"gpus": count, "unused": unused})
    found.seconds = max(node.seconds for node in nodes)
    yield found


def _starved(run: RunTotals, uses: list[GpuUse]) -> Iterator[Finding]:
    working = [use for use in uses if use.working_seconds >= MIN_SECONDS]
    starved = [use for use in working if IDLE <= use.busy_seconds / use.working_seconds < STARVED]
    if not starved:
        return
    seconds = sum(use.working_seconds for use in starved)
    idle_seconds = seconds - sum(use.busy_seconds for use in starved)
    waited = {cause: sum(use.waited.get(cause, 0) for use in starved) for cause in _CAUSES}
    cause = max(waited, key=waited.__getitem__)
    if waited[cause] < MIN_CAUSE_SHARE * idle_seconds:
        return
    why, advice = _CAUSES[cause]
    why = why.format(workers=counted(max(use.workers for use in starved), "worker"))
    if cause == "cpu_wait" and any(known.kind in _WAITS_WITH_CURES for known in run.findings):
        advice = ""
    subject = f"{len(starved)} of its {len(uses)} GPUs"
    if len(starved) == len(uses):
        subject = "Its GPU" if len(uses) == 1 else f"Its {len(uses)} GPUs"
    text = f"{subject} had nothing to run for {idle_seconds / seconds:.0%} of the time, while {why}."
    if far := [use for use in starved if use.far_seconds > MIN_CAUSE_SHARE * use.working_seconds]:
        text += " Its threads ran on another NUMA node than the GPU's."
        advice = ", and ".join(filter(None, [advice, f"run it on the GPU's own CPUs, {far[0].local_cpus}"]))
    yield finding(
        "gpu_starved", text, waited[cause] / len(starved), advice=advice,
        evidence={"busy": round(1 - idle_seconds / seconds, 3), "cause": cause},
    )  # fmt: skip


_WAITS_WITH_CURES = ("stacked", "stacked_across_numa", "confined", "oversubscribed", "contended", "throttled")
_CAUSES = {
    "cpu_wait": ("its threads waited for a CPU", "give the processes that feed the GPU more CPUs"),
    "workers": (
        "{workers} ran flat out",
        "give it more workers to load its data (num_workers, in PyTorch), and a CPU for each",
    ),
    "storage": (
        "its threads waited for storage",
        "put its data on faster storage, or read it in larger files",
    ),
    "main": (
        "the process that drives it kept a CPU busy",
        "prepare its data in other processes (num_workers, in PyTorch), or give the GPU larger batches",
    ),
}
