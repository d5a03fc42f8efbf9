"""Threads in words."""

from collections import Counter
from collections.abc import Sequence

from ..core.text import decode, series
from .handles import Thread

# Those who use these call their processes workers.
_INTERPRETERS = (b"python", b"pt_data_worker", b"julia", b"Rscript")


def name_threads(threads: Sequence[Thread], busy: Sequence[Thread] = ()) -> str:
    """'ranks 0 and 1', 'workers 71 and 72', 'threads 71 and 72 of gmx', or 'lmp (PID 70)'.

    A thread stands for its process unless one of the `busy` threads is its sibling.
    """
    siblings = Counter(thread.process for thread in {*threads, *busy})
    processes = list(dict.fromkeys(thread.process for thread in threads))
    ranks = sorted({process.rank for process in processes if process.rank is not None})
    if len(ranks) == len(processes) and all(siblings[process] == 1 for process in processes):
        return ("rank " if len(ranks) == 1 else "ranks ") + series([str(rank) for rank in ranks])
    interpreted = all(p.rank is None and p.stat.name.startswith(_INTERPRETERS) for p in processes)
    if interpreted and len(processes) > 1:
        return "workers " + series([str(process.pid) for process in processes])
    names = []
    for process in processes:
        # A rank's children inherit its number.
        named = process.rank is not None and sum(other.rank == process.rank for other in processes) == 1
        program = f"rank {process.rank}" if named else decode(process.stat.name)
        if siblings[process] == 1:
            names.append(f"{program} (PID {process.pid})")
        else:
            tids = [str(thread.tid) for thread in threads if thread.process is process]
            names.append(f"{'thread' if len(tids) == 1 else 'threads'} {series(tids)} of {program}")
    return series(names)
