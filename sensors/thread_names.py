"""Threads in words."""

from collections import Counter
from collections.abc import Sequence

from ..core.text import decode, series
from .handles import Thread


def name_threads(threads: Sequence[Thread], busy: Sequence[Thread] = ()) -> str:
    """'ranks 0 and 1', 'threads 71 and 72 of gmx', or 'lmp (PID 70)'.

    A thread stands for its process unless one of the `busy` threads is its sibling.
    """
    siblings = Counter(thread.process for thread in {*threads, *busy})
    processes = list(dict.fromkeys(thread.process for thread in threads))
    ranks = sorted({process.rank for process in processes if process.rank is not None})
    if len(ranks) == len(processes) and all(siblings[process] == 1 for process in processes):
        return ("rank " if len(ranks) == 1 else "ranks ") + series([str(rank) for rank in ranks])
    names = []
    for process in processes:
        program = decode(process.stat.name) if process.rank is None else f"rank {process.rank}"
        if siblings[process] == 1:
            names.append(f"{program} (PID {process.pid})")
        else:
            tids = [str(thread.tid) for thread in threads if thread.process is process]
            names.append(f"{'thread' if len(tids) == 1 else 'threads'} {series(tids)} of {program}")
    return series(names)
