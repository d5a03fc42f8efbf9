import pytest

from trimtab.sensors.diagnosis.deadlock import Waiter, is_hung, who_waits
from trimtab.sensors.waits import SIGNAL_WAIT, Cause, Wait

LOCK = Wait(Cause.LOCK, "a lock", endless=True)
TIMED = Wait(Cause.LOCK, "a lock")
TIMER = Wait(Cause.TIMER, "a timer")
CHILD = Wait(Cause.CHILD, "a child to end", endless=True)
INNER, OUTER = (Wait(Cause.CHANNEL, "a pipe", True, (name,)) for name in ("inner", "outer"))


def main(wait, pid=1, **fields):
    return Waiter(pid, pid, "job", None, wait, True)._replace(**fields)


def helper(wait, tid=9, **fields):
    return main(wait, **fields)._replace(tid=tid)


def rank(number, call):
    return main(None, 10 + number, rank=number, still=False, mpi_call=call)


HUNG = {
    "one lock": [main(LOCK)],
    "a pool": [main(LOCK), helper(INNER), main(LOCK, 2)],
    "a full pipe": [main(CHILD, has_child=True), main(INNER, 2)],
    "under a shell": [main(SIGNAL_WAIT, has_child=True), main(LOCK, 2)],
    "a stopped worker": [main(LOCK), main(Wait(Cause.STOPPED, "SIGCONT"), 2)],
    "ranks, with MPI's own threads": [rank(0, "MPI_Recv"), helper(TIMER, pid=10), rank(1, "MPI_Barrier")],
    "a cycle beside a timer": [
        main(LOCK._replace(holder=9)),
        helper(LOCK._replace(holder=1)),
        helper(TIMER, 8),
    ],
}
NOT_HUNG = {
    "a sleep": [main(TIMER)],
    "a timeout": [main(TIMED)],
    "a sleeping thread": [main(LOCK), helper(TIMER)],
    "a sleeping child": [main(INNER), main(TIMER, 2)],
    "input": [main(INNER), main(OUTER, 2)],
    "a signal": [main(SIGNAL_WAIT), helper(LOCK)],
    "a reply": [main(LOCK), helper(Wait(Cause.NETWORK, "a peer"))],
    "a thread that has woken": [main(LOCK, still=False)],
    "a thread that runs": [main(LOCK), helper(None)],
    "an unknown wait": [main(LOCK), helper(Wait(Cause.UNKNOWN, ""))],
    "Ctrl-Z": [main(Wait(Cause.STOPPED, "SIGCONT"))],
    "a rank that sleeps": [rank(0, "MPI_Barrier"), main(TIMER, 11, rank=1)],
    "a mutex whose holder sleeps": [main(LOCK._replace(holder=9)), helper(TIMER)],
}


@pytest.mark.parametrize("name", [*HUNG, *NOT_HUNG])
def test_only_a_job_that_nothing_can_wake_is_hung(name):
    assert is_hung((HUNG | NOT_HUNG)[name], {"inner"}, child_killed=False) == (name in HUNG)


def test_after_a_kill_a_helpers_timer_no_longer_excuses_the_job_but_the_main_threads_does():
    assert is_hung([main(LOCK), helper(TIMER)], (), child_killed=True)
    assert not is_hung([main(TIMER), helper(LOCK)], (), child_killed=True)


def test_alike_ranks_are_named_together():
    ranks = [rank(0, "MPI_Recv")._replace(place="main (a.c:3)"), *(rank(n, "MPI_Barrier") for n in (1, 2, 3))]
    first, second = who_waits(ranks)
    assert first == "rank 0 waits in MPI_Recv, in main (a.c:3)"
    assert second.startswith("ranks 1") and second.endswith("3 wait in MPI_Barrier")
