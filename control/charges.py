"""One job's charge: what it was given and used on each node, what it wasted and why, and what was saved."""

import shlex
import zlib
from collections import defaultdict
from itertools import combinations

from ..core.records import Action
from ..core.usage import Charge, JobCharges, total
from .advice import next_time
from .allocation import NodeShare, node_shares
from .detectors.base import RunTotals
from .detectors.gpus import energy_joules, gpu_seconds
from .findings import Diagnosis, diagnose, saved_seconds

# In the time that these cost, the job's threads spin or poll, and so look busy.
SPINNING = ("spinning", "teams_too_large", "blas_too_large", "straggler", "slow_node", "imbalance", "hung")
IDLE, NO_WASTE = "unused_cpus", "none"
# Shorter jobs are mostly start-up.
MIN_COMPARED_SECONDS = 1.0
MAX_TEXT = 500


def job_charges(run: RunTotals) -> JobCharges:
    job, record, diagnosis = run.job, run.accounting, diagnose(run)
    spin_kind, spin_share = _spinning(run, diagnosis)
    nodes = [_node_charge(run, share, spin_share) for share in node_shares(run)]
    whole = total(job.key, nodes)
    # Of the aggregators that share a job, the one with its first node counts it.
    whole.jobs = int(not record or not record.nodes or record.nodes[0] in {node.key for node in nodes})
    spun = min(whole.cpu_seconds * spin_share, whole.wasted_cpu_seconds)
    program = (job.program or "".join(job.argv[:1])).rpartition("/")[2]
    name = record.name if record else ""
    return JobCharges(
        whole,
        nodes,
        _by_cause(run, diagnosis, whole, {spin_kind: spun}),
        account=record.account if record else "",
        partition=record.partition if record else "",
        program=program[:MAX_TEXT] if job.boot_id else "",
        name=(name or shlex.join(job.argv))[:MAX_TEXT],
        trouble=diagnosis.causes[0].text[:MAX_TEXT] if diagnosis.causes else "",
        cure=_cure(run, diagnosis)[: 2 * MAX_TEXT],
        work=_work(run, name) if len(nodes) == 1 else "",
        wall_seconds=run.wall_seconds,
    )


def _spinning(run: RunTotals, diagnosis: Diagnosis) -> tuple[str, float]:
    """The costliest finding of these kinds, and its share of the run. They overlap, so only one counts."""
    costs = [(f.cost_seconds or 0.0, f.kind) for f in diagnosis.findings if f.kind in SPINNING]
    cost, kind = max(costs, default=(0.0, IDLE))
    return kind, min(cost / run.wall_seconds, 1.0) if run.wall_seconds > 0 else 0.0


def _node_charge(run: RunTotals, share: NodeShare, spin_share: float) -> Charge:
    allocated, memory = share.cpus * share.seconds, share.memory_bytes or 0.0
    allocated_gpu, wasted_gpu = gpu_seconds(run, share.node)
    return Charge(
        share.node,
        1,
        cpu_seconds=share.cpu_seconds,
        allocated_cpu_seconds=allocated,
        wasted_cpu_seconds=max(allocated - share.cpu_seconds * (1 - spin_share), 0.0),
        saved_cpu_seconds=share.cpus * _saved_seconds(run, share.node),
        memory_byte_seconds=min(share.peak_bytes, memory) * share.seconds,
        allocated_memory_byte_seconds=memory * share.seconds,
        allocated_gpu_seconds=allocated_gpu,
        wasted_gpu_seconds=wasted_gpu,
        energy_joules=energy_joules(run, share.node) or 0.0,
    )


def _saved_seconds(run: RunTotals, node: str) -> float:
    """By the actions on one node. Of two that were in force together, only the better counts."""

    def overlap(one: Action, other: Action) -> bool:
        ends = (run.wall_seconds if action.undone_at is None else action.undone_at for action in (one, other))
        return max(one.at, other.at) < min(ends)

    own = [a for a in run.actions if (a.key.rpartition("/")[0] or run.job.host) == node]
    measured = sorted(((saved, a) for a in own if (saved := saved_seconds(a, run))), key=lambda p: -p[0])
    doubled = {worse.key for (_, better), (_, worse) in combinations(measured, 2) if overlap(better, worse)}
    return sum(saved for saved, action in measured if action.key not in doubled)


def _by_cause(run: RunTotals, diagnosis: Diagnosis, whole: Charge, spun: dict[str, float]) -> list[Charge]:
    """Each cause in turn takes the idle time that it cost. The other amounts are split as the waste is."""
    if not whole.wasted_cpu_seconds:
        return [Charge(NO_WASTE, whole.jobs, *whole.amounts)]
    wasted, idle = defaultdict(float, spun), whole.wasted_cpu_seconds - sum(spun.values())
    for cause in diagnosis.causes:
        lost = cause.seconds if cause.cost_seconds is None else cause.cost_seconds
        part = min(idle, whole.allocated_cpu_seconds * lost / max(run.wall_seconds, 1e-3))
        wasted[cause.kind] += part
        idle -= part
    wasted[IDLE] += idle
    shares = {kind: amount / whole.wasted_cpu_seconds for kind, amount in wasted.items() if amount > 1e-6}
    return [
        Charge(kind, whole.jobs, *(amount * share for amount in whole.amounts))
        for kind, share in shares.items()
    ]


def _cure(run: RunTotals, diagnosis: Diagnosis) -> str:
    advice = next_time(run, diagnosis)
    changed = advice.set or advice.unset or advice.argv != run.job.argv
    if run.job.mode == "batch" and not run.job.program:  # its command is in a script that was never seen
        lines = [f"export {name}={shlex.quote(value)}" for name, value in advice.set.items()]
        lines += [f"unset {name}" for name in advice.unset]
    else:
        lines = [advice.line()] if changed else []
    return "; ".join([*lines, *advice.by_hand])


def _work(run: RunTotals, name: str) -> str:
    """Jobs do the same work if they succeed with the same user, name, command and number of CPUs."""
    succeeded = run.ending and not run.ending.exit_code and run.job.boot_id
    if not succeeded or run.wall_seconds < MIN_COMPARED_SECONDS:
        return ""
    if run.accounting and run.accounting.state != "COMPLETED":
        return ""
    return f"{zlib.crc32(repr((run.job.uid, name, run.job.argv, run.cpus)).encode()):08x}"
