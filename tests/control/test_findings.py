"""Detectors, and the ranking of findings."""

import pytest
from runs import WALL, MadeUp, crowded, held, tried

from trimtab.control import findings
from trimtab.control.detectors.base import finding
from trimtab.core.records import File, Gap, Region, Task, Totals, Traffic, Usage
from trimtab.daemon.aggregator.exporter import render
from trimtab.daemon.aggregator.live import Live, LiveJob


def threads(**counters):
    return Totals("t1:threads", "t1", counters)


def test_causes_rank_by_their_cost_and_not_by_how_long_they_held():
    run = MadeUp(held("io_wait", blocked_share=0.2), held("straggler", 10, lag=0.8))
    assert [(f.kind, f.cost_seconds) for f in run.diagnosis.findings] == [("straggler", 8), ("io_wait", 4)]


def test_a_passing_neighbour_brings_no_advice_even_if_it_was_repaired():
    passing = crowded("teams_too_large", 0.4), tried("threads", 3, 5, "teams_too_large", undone_at=1.5)
    run = MadeUp(*passing, loaded=["libgomp.so.1"], probe="off")
    assert (run.kinds, run.advised, run.diagnosis.findings[0].advice) == (["teams_too_large"], [], "")
    lasting = crowded("teams_too_large", 0.4), tried("threads", 3, 5, "teams_too_large")
    assert MadeUp(*lasting, loaded=["libgomp.so.1"], probe="off").next.set == {"OMP_NUM_THREADS": "1"}


def test_a_wait_with_two_causes_is_counted_once():
    both = (crowded(kind, foreign=1) for kind in ("contended", "oversubscribed"))
    run = MadeUp(*both, threads(cpu=WALL, wait=3 * WALL), loaded=["libblis.so.4"])
    assert [(f.kind, f.cost_seconds) for f in run.diagnosis.causes] == [
        ("oversubscribed", 10),
        ("contended", 5),
    ]
    assert (run.next.set, len(run.next.by_hand)) == ({"BLIS_NUM_THREADS": "1"}, 1)


def test_a_passing_trouble_hides_no_lasting_one():
    run = MadeUp(held("stacked", 0.2), held("straggler", unless=("stacked",), advice="even it out"))
    assert run.advised == ["even it out"]
    run = MadeUp(held("spinning", 4), held("contended", unless=("spinning",)))
    assert [finding.kind for finding in run.diagnosis.causes] == ["contended", "spinning"]


def test_a_serious_bottleneck_is_a_finding_unless_the_job_mostly_slept():
    assert MadeUp(threads(cpu=WALL, system=0.5 * WALL)).kinds == ["kernel_time"]
    assert MadeUp(threads(cpu=0.9, system=0.8, wait=0.9)).kinds == []
    waits = Region("r", "p1", "mpi", "MPI_Wait", 9, WALL / 2, 1, 0, 1, 1)
    run = MadeUp(threads(cpu=WALL), waits)
    assert ("50% of its time went to MPI_Wait." in run.text, run.advised) == (True, [])


def test_another_programs_memory_pressure_is_not_the_jobs():
    assert MadeUp(held("memory_pressure", memory_use=0.06)).kinds == []
    assert MadeUp(held("memory_pressure", memory_use=0.96)).kinds == ["memory_pressure"]
    assert MadeUp(held("memory_pressure", memory_use=0.06), threads(major_faults=1e5)).kinds


def test_idle_cpus_bring_advice_only_where_they_were_reserved_and_nothing_explains_them():
    idle = crowded("unused_cpus")
    assert MadeUp(idle).advised == []
    assert "fewer CPUs" in MadeUp(idle, scheduler="slurm").advised[0]
    assert MadeUp(idle, scheduler="slurm", status=137).advised == []
    assert MadeUp(
        idle, finding("gil", "The GIL.", 10, advice="use processes"), scheduler="slurm"
    ).advised == ["use processes"]


def test_an_idle_node_is_found():
    nodes = Usage("a", "node1", 2, threads=2), Usage("b", "node2", 2)
    assert "no work on 1 node of its 2: node2" in MadeUp(*nodes).text
    assert MadeUp(nodes[0]).kinds == []


def database(seconds):
    traffic = Traffic(2500, 0, 0.01, 5000, 20_000_000, seconds)
    return File("f", "/db", {"system": traffic}, 1, kernel_reads=2500, kernel_writes=5000, syncs=2500)


def test_a_costly_file_is_a_finding_with_advice_and_reads_of_nothing_are_not():
    run = MadeUp(database(15), held("io_wait", advice="buy disks"))
    assert [f.kind for f in run.diagnosis.shown] == ["frequent_syncs"]
    assert "one transaction" in run.next.by_hand[0] and "0 bytes" not in run.text
    assert MadeUp(database(0.5)).kinds == []


def test_a_detectors_finding_reaches_prometheus():
    run, live = MadeUp(database(15)), Live()
    live.jobs["a1"] = LiveJob(run.job)
    for record in run.records:
        live.jobs["a1"].note(record)
    assert b'trimtab_job_finding_degree{jobid="a1",kind="frequent_syncs"' in render(live)
    assert not any(isinstance(record, Task) for record in live.jobs["a1"].kept.all())


@pytest.mark.parametrize(("records", "ticks"), [((), 0), ((), 1), ((Gap("g", 1, 19, 500),), 10)])
def test_a_run_with_few_samples_is_unobserved(records, ticks):
    run = MadeUp(*records, ticks=ticks)
    assert (run.kinds, "nothing wrong" in run.text) == (["unobserved"], False)


def test_a_detector_that_fails_costs_only_itself(monkeypatch):
    working = findings.detectors()
    monkeypatch.setattr(findings, "detectors", lambda: {"broken": lambda run: 1 / 0, **working})
    run = MadeUp(database(15))
    assert (run.kinds, "The broken detector failed" in run.text) == (["frequent_syncs"], True)
