"""Gathers a live job's stacks from all its nodes."""

import os
import time

from ..core.errors import UserError
from ..core.identity import TaskId, boot_id
from ..core.messages import MAX_LOOKED_NODES
from ..core.snapshot import Stacks
from .feed import Feed
from .remote import ReachableJob

PATIENCE_SECONDS = 60.0
POLL_SECONDS = 0.25
# A node that has not answered at all by now will not.
SILENT_SECONDS = 8.0


def read_stacks(live: ReachableJob) -> tuple[dict[str, Stacks], list[str]]:
    """By node, and then the nodes that gave none."""
    feed, found, began = Feed(live), dict[str, Stacks](), time.monotonic()
    while True:
        wanted = [host for host in feed.hosts if host not in found]
        for first in range(0, len(wanted) or 1, MAX_LOOKED_NODES):
            nodes = feed.poll([], wanted[first : first + MAX_LOOKED_NODES], stacks=True)
            if nodes is None:
                raise UserError(f"job {live.job.key} has ended; `trimtab report {live.job.key}` says how")
            found |= {node.snapshot.node: node.snapshot.stacks for node in nodes if node.snapshot.stacks}
        missing = [host for host in feed.hosts if host not in found]
        patience = PATIENCE_SECONDS if any(host in feed.nodes for host in missing) else SILENT_SECONDS
        if (found and not missing) or time.monotonic() - began > patience:
            break
        time.sleep(POLL_SECONDS)
    # The service may not read its users' processes, but on this node their owner may.
    here = found.get(node := live.job.host)
    if here and here.notes and live.job.boot_id == boot_id() and os.geteuid() in (0, live.job.uid):
        found[node] = _read_here(here)
    return found, missing


def _read_here(listed: Stacks) -> Stacks:
    from ..core.identity import identify
    from ..sensors.stacks.current import StackReader
    from ..sensors.tree import ProcessTree

    ranks = {thread.pid: thread.rank for thread in listed.threads}
    tree = ProcessTree(TaskId(0, 0), None, ())
    try:
        for pid in ranks:
            tree.add(identify(pid))
        tree.read_details(None)
        for pid, process in tree.processes.items():
            process.rank = ranks.get(pid)
        calls = {
            tree.processes[thread.pid]: thread.state.removeprefix("waits in ")
            for thread in listed.threads
            if thread.state.startswith("waits in ") and thread.pid in tree.processes
        }
        reader = StackReader()
        stacks = reader.read([thread for thread in tree.threads if thread.process.pid in ranks], calls)
        return Stacks(stacks, list(reader.refusals))
    except ProcessLookupError:
        return listed
    finally:
        tree.close()
