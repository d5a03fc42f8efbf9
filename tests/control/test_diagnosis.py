"""From the diagnosis sensors' records to findings. Each kind fires, and does not fire."""

import pytest
from simulation import new_job

from trimtab.control.advice import next_time
from trimtab.control.detectors.base import RunTotals
from trimtab.control.detectors.efficiency import describe_efficiency
from trimtab.control.detectors.memory import memory_use
from trimtab.control.findings import diagnose
from trimtab.control.functions import functions_of
from trimtab.core.records import (
    Ending,
    Frame,
    Growth,
    Kill,
    Memory,
    StackSamples,
    Stall,
    TimeSplit,
    Usage,
    Volume,
)
from trimtab.sensors.diagnosis.stretches import Interval, Stretches

MIB = 2**20


def run_of(*records, exit_code=0, running=False, scheduler=None, wall=20, **totals):
    job = new_job("a1", cpus=[0, 1, 2, 3], scheduler=scheduler)
    ending = Ending(wall_seconds=wall, cpu_seconds=wall, exit_code=exit_code, totals=totals)
    return RunTotals.of_records(job, [*records, Volume("", 1, 1, 20, 100), ending], running=running)


def said(run):
    diagnosis = diagnose(run)
    assert not diagnosis.failures
    return {finding.kind: finding for finding in diagnosis.shown}, next_time(run, diagnosis).lines(run)


def spent(*parts):
    """Each part is a number of seconds, and what the job did in each."""
    stretches = Stretches()
    for seconds, fields in parts:
        for _ in range(seconds):
            stretches.add(Interval(1.0, 4)._replace(**fields))
    return TimeSplit("t", {}, stretches.by_name)


WIDE = {"demand": 4, "running": 4, "working_threads": 4, "working_processes": 1}
ALONE = {"demand": 1, "running": 1, "working_threads": 1, "working_processes": 1, "busiest": "job"}
GIL = ALONE | {"working_threads": 4, "gil_load": 3}
CALLS = {"network_load": 1, "requests": 1, "replied": True, "peer": "db:5432"}
FILES = {"storage_load": 0.8, "demand": 0.2, "small_files": 1000}


def test_a_small_loss_is_named_only_if_it_lasted_through_a_short_run():
    refaults = spent((1, ALONE | {"refault_seconds": 0.4, "refaulted_bytes": 2**30}))
    assert "page_faults" in said(run_of(refaults, wall=1.5))[0]
    assert "page_faults" not in said(run_of(refaults, wall=2.5))[0]


@pytest.mark.parametrize(
    ("parts", "kind", "cost", "advice"),
    [
        ([(20, GIL)], "gil", 15, "processes"),
        ([(16, ALONE), (4, WIDE)], "serial", 12, "parallel"),
        ([(20, ALONE | {"working_threads": 4, "lock_load": 3})], "serial", 15, "lock"),
        ([(20, CALLS)], "network_wait", 20, "at once"),
        ([(20, FILES)], "many_small_files", 16, "pack"),
        (
            [(20, ALONE | {"refault_seconds": 0.6, "refaulted_bytes": 2**30})],
            "page_faults",
            12,
            "GLIBC_TUNABLES",
        ),
        ([(20, WIDE | {"kernel_load": 3, "nested_regions": 99, "team": 4})], "nested_teams", 15, "LEVELS=1"),
    ],
)
def test_lost_time_is_named_with_its_cost_and_its_cure(parts, kind, cost, advice):
    findings, lines = said(run_of(spent(*parts)))
    assert (list(findings), findings[kind].cost_seconds) == ([kind], pytest.approx(cost))
    assert advice in lines[0]


@pytest.mark.parametrize(
    "parts",
    [
        [(20, WIDE)],
        [(20, ALONE)],
        [(3, ALONE), (17, WIDE)],
        [(20, GIL | {"cpus": 1})],
        [(20, GIL | {"working_processes": 4, "running": 4, "demand": 4})],
        [(16, ALONE | {"offloads": True}), (4, WIDE)],
        [(20, CALLS | {"requests": 16})],
        [(20, CALLS | {"replied": False})],
        [(20, CALLS | {"requests": 0})],
        [(20, WIDE | CALLS)],
        [(1, FILES), (19, WIDE)],
        [(20, WIDE | {"refault_seconds": 0.2})],
        [(20, WIDE | {"nested_regions": 9, "team": 2})],
    ],
)
def test_what_costs_little_or_cannot_be_cured_asks_for_nothing(parts):
    assert said(run_of(spent(*parts)))[1] == []


def test_imports_are_no_serial_part_to_be_made_parallel():
    frames = [Frame("_find_and_load", "<frozen importlib._bootstrap>"), Frame("fit", "job.py", 1, True)]
    samples = StackSamples("s", frames, [([0], 8.0), ([1], 18.0)])
    findings, advice = said(run_of(spent((14, ALONE), (6, WIDE)), samples))
    assert ("imports" in findings["serial"].text, advice) == (True, [])


def advised_memory(*records, **totals):
    usage = Usage("u", "n", 4, 1000 * MIB, 20, 50 * MIB, threads=1, processes=1, ranks=1)
    settings = describe_efficiency(run_of(usage, *records, scheduler="slurm", **totals))["settings"]
    return int(settings[0].partition("--mem=")[2].removesuffix("M"))


def test_no_less_memory_is_advised_than_any_record_shows():
    assert advised_memory(Memory("m", "n", 50 * MIB)) == 100
    assert advised_memory(Memory("m", "n", 608 * MIB), Memory("restarted", "n", 50 * MIB)) >= 700
    assert advised_memory(Memory("m", "n", 50 * MIB), largest_process_bytes=608 * MIB) >= 700
    assert advised_memory(Memory("m", "n", 50 * MIB, possible_bytes=608 * MIB)) >= 700
    assert advised_memory(Memory("m", "n", 50 * MIB, oom_kills=1)) > 1000


def test_kills_add_up_over_nodes_but_not_over_restarts():
    records = [Memory(key, host, 1, 9, 1) for key, host in (("a/1", "a"), ("a/2", "a"), ("b/1", "b"))]
    assert memory_use(run_of(*records)) == (1, 9, 2)


def growing(seconds_left):
    return Memory("m", "n", 900 * MIB, 8000 * MIB, growth=Growth(0, 20, 40 * MIB, 900 * MIB, seconds_left))


def test_growth_is_a_warning_only_while_the_end_is_near():
    findings, advice = said(run_of(growing(30), running=True))
    assert findings["memory_growth"].fatal and "run out in about 30 s" in findings["memory_growth"].text
    assert "free it" in advice[0]
    for run in (run_of(growing(3000), running=True), run_of(growing(30))):
        findings, advice = said(run)
        assert ("memory_growth" in findings, advice) == (True, [])


def stall(node, **fields):
    return Stall(f"{node}/s", 5, 19, [f"{node} waits"], ranks=2, world_size=4, in_mpi=True, **fields)


def test_ranks_are_hung_only_if_those_of_every_node_are():
    assert "hung" not in said(run_of(stall("a"), running=True))[0]
    assert "hung" not in said(run_of(stall("a"), stall("b", resumed=True), running=True))[0]
    text = said(run_of(stall("a"), stall("b"), running=True))[0]["hung"].text
    assert "since 5 s: a waits; b waits." in text


def test_a_job_that_stirs_only_as_it_is_killed_was_hung():
    stalls = stall("a", resumed=True), stall("b", resumed=True)
    assert ["hung" in said(run_of(*stalls, exit_code=code))[0] for code in (143, 0)] == [True, False]


def test_a_killed_child_asks_for_a_change_only_if_the_job_suffered():
    kill = Kill("p9", 4.5, "worker", 9, None, 9, False, True)
    findings, advice = said(run_of(kill))
    assert ("worker (PID 9) was killed by SIGKILL at 4.5 s" in findings["child_killed"].text, advice) == (
        True,
        [],
    )
    assert "dead worker" in said(run_of(kill, stall("a"), stall("b"), exit_code=130))[1][0]


def test_a_librarys_time_goes_to_the_function_that_called_it_and_imports_stand_apart():
    frames = [
        Frame("<module>", "job.py", 9, True), Frame("fit", "job.py", 4, True), Frame("solve", "/numpy.py", 1),
        Frame("_find_and_load", "<frozen importlib._bootstrap>", 1), Frame("<genexpr>", "job.py", 5, True),
    ]  # fmt: skip
    samples = StackSamples("s", frames, [([0, 1, 2], 2.0), ([0, 1, 4], 5.0), ([0, 3, 2], 3.0), ([99], 1.0)])
    assert [(f.place, f.share) for f in functions_of([samples])] == [
        ("fit (job.py:5)", 0.7),
        ("imports", 0.3),
    ]
