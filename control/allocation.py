"""What a job had on each of its nodes, from its agents' records and the scheduler's own."""

from typing import NamedTuple

from ..core.records import Accounting, Usage
from .detectors.base import RunTotals


class NodeShare(NamedTuple):
    """What a job was given on one node and for how long, and what it used there."""

    node: str
    cpus: float
    seconds: float
    memory_bytes: float | None
    cpu_seconds: float = 0.0
    peak_bytes: float = 0.0


def node_shares(run: RunTotals) -> list[NodeShare]:
    """A node that ran nothing is among them, unless no agent of this store could have seen that."""
    usages: dict[str, list[Usage]] = {}
    for usage in run.records(Usage):  # one for each stretch in which the node ran the job
        usages.setdefault(usage.host, []).append(usage)
    record, seconds = run.accounting, _held_seconds(run)
    if not usages and not record:
        return [NodeShare(run.job.host, len(run.job.cpus), seconds, None, run.cpu_seconds)]
    seen = [
        NodeShare(
            node,
            max(usage.cpus for usage in own),
            seconds,
            max(usage.memory_bytes or 0 for usage in own) or None,
            sum(usage.cpu_seconds for usage in own),
            max(usage.peak_held_bytes or usage.peak_resident_bytes for usage in own),
        )
        for node, own in usages.items()
    ]
    if not record:
        return seen
    # Slurm gives only the totals, so the nodes whose CPUs went unseen share what the others leave of them.
    known = {share.node: share for share in seen}
    served = {node for part in run.records(Accounting) for node in part.served}
    unknown = [node for node in record.nodes if node not in known or not known[node].cpus]
    seen_cpus, memory = sum(share.cpus for share in seen), record.memory_bytes
    each = max((record.cpus - seen_cpus) / len(unknown), 1) if unknown else 0
    scale = record.cpus / seen_cpus if seen_cpus and not unknown else 1
    idle = [NodeShare(node, 0, seconds, None) for node in unknown if node in served and node not in known]
    shares = [share._replace(cpus=share.cpus * scale or each) for share in (*seen, *idle)]
    return [
        share._replace(memory_bytes=share.memory_bytes or (memory and memory * share.cpus / record.cpus))
        for share in shares
    ]


def _held_seconds(run: RunTotals) -> float:
    """Slurm counts whole seconds, so the run's own time stands unless Slurm's is clearly longer."""
    if not (record := run.accounting):
        return run.wall_seconds
    ended = record.ended_unix or run.job.started_unix + run.wall_seconds
    held = ended - record.started_unix
    return held if held > run.wall_seconds + 1 else run.wall_seconds
