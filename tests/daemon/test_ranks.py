"""The rules of scope 'ranks': simulated nodes through the real hub, and a real MPI job."""

from math import nan
from pathlib import Path

import msgspec
import numpy as np
import pytest
from simulation import new_job
from support import MPIRUN, build, need, need_two_cpus, trimtab, trimtab_json

from trimtab.core.errors import UserError
from trimtab.core.messages import PROTOCOL_VERSION, Batch, Found, Hello, Plan, Restart
from trimtab.core.records import Ending, Task
from trimtab.core.samples import Samples
from trimtab.daemon.aggregator import review_quota
from trimtab.daemon.aggregator.ingest import Ingest
from trimtab.daemon.aggregator.live import Live
from trimtab.daemon.reduction.reducer import Reducer
from trimtab.reports.run.report import full_report
from trimtab.rules.loader import load_live_rules, load_rules
from trimtab.rules.shipped import SHIPPED
from trimtab.sensors.catalogue import SENSORS
from trimtab.store.folder import find_run

RULES = msgspec.to_builtins(load_rules(SHIPPED))
RANKS = np.arange(32)


def play(series, frames=3, tolerances=None, last_ticks=10):
    """Four nodes of eight ranks. `series` gives each metric's values for a time, one for each rank."""
    ingest, random, sent = Ingest(Path("runs"), Live()), np.random.default_rng(0), []
    reducers = {f"node{i + 1}".encode(): Reducer(1, tolerances or {}) for i in range(4)}
    for frame in range(frames):
        for i, (peer, reducer) in enumerate(reducers.items()):
            pids, records = range(8), []
            if not frame:
                ingest.receive(0, peer, Hello(PROTOCOL_VERSION, peer.decode(), peer.decode()))
                tasks = [Task(f"p{pid}.1", pid, None, "app", 8 * i + pid) for pid in pids]
                records = [new_job("a1", rules=RULES), *tasks]
            for time in range(10 * frame + 1, 10 * frame + 1 + (last_ticks if frame == frames - 1 else 10)):
                known = {"process_user": 1.0, "process_system": 0.0} | series(time)
                for sensor, letter in (("processes", "p"), ("probe", "p"), ("threads", "t")):
                    columns = [np.broadcast_to(known.get(m.name, nan), 32) for m in SENSORS[sensor].metrics]
                    values = np.array(columns).T[8 * i : 8 * i + 8] * random.normal(1, 0.01, (8, 1))
                    reducer.add([Samples(sensor, time, [f"{letter}{pid}.1" for pid in pids], values)])
            ingest.receive(
                frame, peer, Batch(frame + 1, reducer.flush().frames, [("a1", r) for r in records])
            )
            for to, message in ingest.tick(frame):
                sent.append((to, message))
                if isinstance(message, Plan):
                    reducers[to].plans[message.scope] = message
                elif isinstance(message, Restart):
                    reducers[to].restart()
    for peer in reducers:
        ingest.receive(
            frames, peer, Batch(frames + 1, [], [("a1", Ending(wall_seconds=10 * frames, cpu_seconds=1))])
        )
    sent += ingest.tick(frames, everything=True)
    with find_run(Path("runs"), "a1") as run:
        return full_report(run), sent


def where(ranks, theirs, others):
    return np.where(np.isin(RANKS, ranks), theirs, others)


CASES = {
    "even": ({"mpi_time": 0.3}, [], ""),
    "a master that only waits": ({"mpi_time": where(0, 1.0, 0.1)}, [], ""),
    "a little uneven": ({"mpi_time": where(13, 0.1, 0.18)}, [], ""),
    "by MPI": ({"mpi_time": where(13, 0.02, 0.5)}, ["straggler", "imbalance"], "Rank 13 held"),
    "two": ({"mpi_time": where([3, 30], 0.02, 0.5)}, ["straggler", "imbalance"], "Ranks 3 and 30 held"),
    "a node": ({"mpi_time": where(range(16, 24), 0.02, 0.5)}, ["slow_node", "imbalance"], "on node3 held"),
    "a slope": ({"mpi_time": RANKS % 8 / 14}, ["imbalance"], "uneven"),
    "by progress": ({"progress": where(5, 40.0, 100.0)}, ["straggler", "imbalance"], "reported progress"),
    "by regions": ({"omp_time": where(5, 0.95, 0.4)}, ["straggler", "imbalance"], "parallel regions"),
    "by CPU": ({"process_user": where(5, 1.0, 0.4)}, ["straggler", "imbalance"], "Rank 5 held"),
    "starved while all poll": (
        {"process_user": where(9, 0.5, 1.0), "wait": where(9, 0.5, 0.0)},
        ["straggler", "imbalance"], "Rank 9 held",
    ),
}  # fmt: skip


@pytest.mark.parametrize(("values", "kinds", "words"), CASES.values(), ids=CASES)
def test_findings(values, kinds, words):
    report, sent = play(lambda _: values)
    assert [finding["kind"] for finding in report["findings"]] == kinds
    assert words in "".join(finding["text"] for finding in report["findings"][:1])
    assert len(report["advice"]) == len(kinds[:1])
    told = {to for to, message in sent if isinstance(message, Found)}
    assert (b"node1" in told, told <= {b"node1", b"node4"}) == (bool(kinds), True), "node4 leaves last"


def test_a_straggler_is_found_in_the_ticks_after_the_last_whole_window():
    report, sent = play(
        lambda time: {"mpi_time": where(29, 0.02 if time > 10 else 0.5, 0.5)}, 2, last_ticks=8
    )
    assert "Rank 29 held" in report["findings"][0]["text"]
    kinds = [type(message).__name__ for to, message in sent if to == b"node4"]
    assert kinds[-2:] == ["Found", "Ack"], "in time for the summary"


def test_a_coarse_recording_invents_no_straggler():
    report, _ = play(lambda _: {"mpi_time": where(3, 0.49, 0.52)}, tolerances={"*": 0.5})
    assert report["findings"] == []


def test_a_leak_is_named_with_its_metric():
    report, _ = play(
        lambda time: {"process_resident": 1e9 + where(20, 1e7 * max(time - 40, 0), 0)}, frames=12
    )
    (finding,) = report["findings"]
    assert (finding["kind"], finding["tasks"]) == ("outlier", ["node3/rank20:app:4"])
    assert "process_resident" in finding["text"]


def test_a_job_on_many_nodes_is_one_run():
    report, _ = play(lambda _: {"mpi_time": 0.3})
    assert (report["state"], len({task["id"] for task in report["tasks"]})) == ("finished", 32)
    lines = trimtab("export", report["path"], "--scope", "process").stdout.splitlines()[1:]
    assert [float(line.split(",")[0]) for line in lines] == [time for time in range(1, 31) for _ in RANKS]


@pytest.mark.parametrize(
    ("metric", "keys", "message"),
    [
        ("lag", "", "only scope 'ranks' can read 'lag'"),
        ("wait", "scope: ranks,", "cannot read 'wait'"),
        ("lag", "scope: ranks, actuator: pin,", "only reports"),
    ],
)
def test_scopes_are_checked(metric, keys, message):
    terms = "range: [0, 1], terms: {high: {triangle: [0, 1, 1]}}"
    Path("r.yaml").write_text(
        f"inputs: {{{metric}: {{{terms}}}}}\noutputs: {{y: {{{keys} {terms}}}}}\n"
        f"rules: [if {metric} is high then y is high]"
    )
    with pytest.raises(UserError, match=message):
        load_live_rules(Path("r.yaml"))


@pytest.mark.parametrize("milliseconds", [(2, 10), (300, 3000), (5, 5)])
def test_a_real_straggler_though_every_rank_looks_busy(milliseconds):
    need("mpirun")
    need_two_cpus()
    job = [*MPIRUN, "-np", 2, build("uneven.c", compiler="mpicc.openmpi"), *milliseconds]
    said = trimtab("run", "--", *job).stderr
    findings = [finding["kind"] for finding in trimtab_json("report", "last")["findings"]]
    uneven = milliseconds[0] != milliseconds[1]
    assert ("Rank 1 held the job back" in said, "straggler" in findings) == (uneven, uneven), said


def test_past_the_limit_nodes_take_turns_and_every_sample_is_stored(monkeypatch):
    monkeypatch.setattr(review_quota, "MAX_FOLLOWED", 2)
    monkeypatch.setattr(review_quota, "SWAP_SECONDS", 2)
    report, sent = play(lambda _: {"mpi_time": where(29, 0.02, 0.5)}, frames=12)
    turns = [to.decode() for to, message in sent if isinstance(message, Restart)]
    assert turns[:4] == ["node3", "node4", "node1", "node2"]
    assert len({to for to, message in sent if isinstance(message, Plan)}) == 4
    assert "Rank 29 held" in report["findings"][0]["text"]
    assert "took turns" in report["notes"][0]
    lines = trimtab("export", report["path"], "--scope", "process").stdout.splitlines()[1:]
    assert [float(line.split(",")[0]) for line in lines] == [time for time in range(1, 121) for _ in RANKS]


def test_a_node_that_waits_takes_the_place_of_one_that_leaves(monkeypatch):
    monkeypatch.setattr(review_quota, "MAX_FOLLOWED", 1)
    turns = review_quota.ReviewQuota()
    assert [turns.add(0, node) for node in "abc"] == [True, False, False]
    assert turns.swap(1) == ([], [])
    for node in "ab":
        turns.remove(node)
    assert turns.swap(2) == ([], ["c"])
    assert turns.swap(1000) == ([], [])
