"""Usage, added up over the user's own store and every aggregator."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable

from ..core import paths
from ..core.messages import UsageReply, UsageRequest
from ..core.usage import MAX_WORST, Charge, total
from ..daemon.aggregator.archive import Access, Archive
from ..daemon.aggregator.index import INDEX_FILE, Index, IndexLostError
from .output import progress
from .runs import aggregators, ask_store


def _own(asked: UsageRequest) -> UsageReply:
    """The folder may be shared between hosts, so each keeps an index of its own."""
    with contextlib.closing(Index(paths.runs_folder(), paths.runtime_folder() / INDEX_FILE)) as index:
        behind = None
        while behind is None:
            with contextlib.suppress(IndexLostError):
                behind = index.refresh(0.5)
        for done in progress(range(behind), "Indexing the runs", behind) if behind else ():
            if index.behind >= behind - done:
                index.refresh(0)
        return Archive(index).usage(Access(), asked)


def _merged(charges: Iterable[Charge]) -> list[Charge]:
    by_key = defaultdict[str, list[Charge]](list)
    for charge in charges:
        by_key[charge.key].append(charge)
    return [total(key, parts) for key, parts in sorted(by_key.items())]


def ask_usage(asked: UsageRequest) -> UsageReply:
    """Raises UserError if any aggregator fails: a part must not pass for the whole."""
    answers = [_own(asked), *(ask_store(address, asked, UsageReply) for address in aggregators())]
    replies = {reply.store: reply for reply in answers}.values()  # two sockets may lead to one store
    whole = UsageReply("", days=_merged(day for reply in replies for day in reply.days))
    for by in asked.by:
        rows = _merged(row for reply in replies for row in reply.tables[by])
        whole.tables[by] = sorted(rows, key=lambda row: -row.wasted_cpu_seconds)
    worst = (job for reply in replies for job in reply.worst)
    whole.worst = sorted(worst, key=lambda job: -job.charges.whole.wasted_cpu_seconds)[:MAX_WORST]
    paces = (pace for reply in replies for pace in reply.paces)
    whole.paces = sorted(paces, key=lambda pace: (not pace.slow, -pace.slowdown, pace.node))
    return whole
