"""A job that can no longer go on, and children that were killed under it."""

import signal
from collections.abc import Iterator

from ...core.records import Finding, Kill, Stall
from ...core.text import duration, series
from .base import RunTotals, finding

# A launcher takes a while to end a job that is given up on, and the job stirs meanwhile.
TEARDOWN_SECONDS = 8.0
# A program may kill its own workers as it ends.
CLEANUP_SECONDS = 1.5
MAX_CLAUSES = 6
_EXPLAINED = (
    "straggler",
    "slow_node",
    "imbalance",
    "outlier",
    "io_wait",
    "serial",
    "network_wait",
    "contended",
    "oversubscribed",
)


def standing_stalls(run: RunTotals) -> list[Stall]:
    """The latest of each node, if together they hold all the job's ranks."""
    given_up = run.ending is not None and run.ending.exit_code != 0
    by_node = {
        stall.key.rpartition("/")[0]: stall
        for stall in sorted(run.records(Stall), key=lambda stall: stall.end)
        if not stall.resumed or (given_up and run.wall_seconds - stall.end < TEARDOWN_SECONDS)
    }
    stalls = list(by_node.values())
    whole = stalls and sum(stall.ranks for stall in stalls) >= max(stall.world_size for stall in stalls)
    return stalls if whole else []


def _hung(run: RunTotals, stalls: list[Stall], *, after_kill: bool) -> Finding:
    since = max(stall.since for stall in stalls)
    seconds = max(run.wall_seconds, *(stall.end for stall in stalls)) - since
    waits = [clause for stall in stalls for clause in stall.waits]
    clauses = "; ".join(waits[:MAX_CLAUSES]) + ("; and more" if len(waits) > MAX_CLAUSES else "")
    state = "It is hung, and has made" if run.running else "It hung, and made"
    if after_kill:
        advice = ""
    elif any(stall.in_mpi for stall in stalls):
        advice = (
            "make every rank reach the same collectives in the same order, and give each receive its send"
        )
    elif any("full pipe" in clause for clause in waits):
        advice = (
            "read what is written to the pipe before waiting for the writer (in Python, use communicate(),"
            " or get a queue's items before join())"
        )
    elif any(stall.forked for stall in stalls):
        advice = (
            "a lock that is held during a fork stays held in the child: start workers before any thread, or"
            " without fork (in Python, multiprocessing.set_start_method('spawn'))"
        )
    else:
        advice = "break the deadlock; while it runs, `trimtab stacks` shows where each thread waits"
    found = finding(
        "hung", f"{state} no progress for {duration(seconds)}, since {since:.0f} s: {clauses}.", seconds,
        advice=advice, evidence={"since": since}, explains=_EXPLAINED, fatal=True,
    )  # fmt: skip
    found.at = since
    return found


def _child_killed(kills: list[Kill], *, hung: bool, fatal: bool) -> Finding:
    first = kills[0]
    alike = [kill.who for kill in kills if kill.signal == first.signal]
    name = signal.Signals(first.signal).name if first.signal in set(signal.Signals) else "a signal"
    text = f"Its {'child' if len(alike) == 1 else 'children'} {series(alike)}"
    text += f" {'was' if len(alike) == 1 else 'were'} killed by {name} at {first.at:.1f} s."
    advice = "find what sent the SIGKILL" if name == "SIGKILL" else f"find why {first.name} crashed"
    if first.out_of_memory:
        advice = ""
    if hung:
        advice += "; " if advice else ""
        advice += (
            "have the parent notice a dead worker (in Python, ProcessPoolExecutor does, and Pool does not)"
        )
    found = finding(
        "child_killed", text, 0.0, advice=advice if fatal else "", fatal=fatal,
        evidence={"signal": first.signal, "pid": first.pid}, tasks=[kill.key for kill in kills],
    )  # fmt: skip
    found.at = first.at
    return found


def detect(run: RunTotals) -> Iterator[Finding]:
    stalls = standing_stalls(run)
    kills = sorted((kill for kill in run.records(Kill) if kill.child), key=lambda kill: kill.at)
    if stalls:
        # Those that came later were the end of the job, and not the cause of its trouble.
        kills = [kill for kill in kills if kill.at < max(stall.since for stall in stalls) + CLEANUP_SECONDS]
        yield _hung(run, stalls, after_kill=bool(kills))
    failed = run.ending is not None and bool(run.ending.exit_code)
    if run.ending and (run.ending.signal or not failed):
        kills = [k for k in kills if k.signal != signal.SIGKILL or k.at < run.wall_seconds - CLEANUP_SECONDS]
    if not stalls:
        kills = [kill for kill in kills if not kill.out_of_memory]
    if kills:
        yield _child_killed(kills, hung=bool(stalls), fatal=failed or bool(stalls))
