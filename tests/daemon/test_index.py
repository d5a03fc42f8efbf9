"""The index of stored runs, and what is answered from it."""

import gzip
import os
import random
import shutil
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families
from stores import DAY, NOW, OTHER_UID, OWNER_UID, store_job
from support import ROOT

from trimtab.core.errors import RefusedError, UserError
from trimtab.core.messages import ListRuns, UsageRequest
from trimtab.core.records import Action, Finding
from trimtab.core.usage import RunFilter
from trimtab.daemon.aggregator import archive
from trimtab.daemon.aggregator.archive import Access, Archive
from trimtab.daemon.aggregator.exporter import render
from trimtab.daemon.aggregator.index import Index
from trimtab.daemon.aggregator.live import Live
from trimtab.daemon.aggregator.slow_nodes import compare_nodes
from trimtab.store.folder import RunFolder, run_path, run_paths
from trimtab.store.reader import Run

RUNS, FILE = Path("home/runs"), Path("home/index.sqlite")
GROUPS = ["user", "account", "program", "partition", "node", "cause"]
EVERYTHING = UsageRequest(RunFilter(), GROUPS, days=True, worst=True, paces=True)


@pytest.fixture
def index(monkeypatch):
    monkeypatch.setattr(archive, "CATCH_UP_SECONDS", 60)
    yield (opened := Index(RUNS, FILE))
    opened.close()


def ids(index, access=Access(), **asked):  # noqa: B008
    return [run.job.key for run in Archive(index).answer(access, ListRuns(**asked)).runs]


def answers(index):
    return [Archive(index).answer(Access(), asked) for asked in (EVERYTHING, ListRuns(expired=True))]


def sums(index, by, access=Access()):  # noqa: B008
    rows = Archive(index).answer(access, EVERYTHING).tables[by]
    return {row.key: (row.jobs, *(round(amount, 6) for amount in row.amounts[:4])) for row in rows}


def test_waste_is_idle_or_spinning_and_only_measured_gains_are_saved(index):
    store_job(1, used=150, nodes=["node1", "node2"])
    spun = Finding("f", "spinning", 0, 50, 50, 1, "It spun.", "", [], cost_seconds=50)
    store_job(2, spun, used=200, uid=OTHER_UID, account="biology")
    gains = [(0, None, 3.0), (10, 20, 2.0), (0, None, None)]
    actions = [
        Action(str(i), "pin", at, "", "rules", [], undone_at=end, gain_low=low)
        for i, (at, end, low) in enumerate(gains)
    ]
    store_job(3, *actions, used=200, uid=OTHER_UID, account="biology", nodes=["node2"])
    # Jobs, used, allocated, wasted and saved.
    assert sums(index, "user") == {"nobody": (1, 150, 400, 250, 0), "daemon": (2, 400, 400, 100, 400)}
    assert sums(index, "node") == {"node1": (2, 350, 400, 150, 0), "node2": (2, 200, 400, 200, 400)}
    wasted = {cause: row[3] for cause, row in sums(index, "cause").items()}
    assert wasted == {"unused_nodes": 200, "unused_cpus": 50, "spinning": 100, "none": 0}
    for by in GROUPS:
        assert [sum(row[i] for row in sums(index, by).values()) for i in (1, 2, 3, 4)] == [550, 800, 350, 400]


def test_a_node_with_no_agent_is_not_called_idle(index):
    store_job(1, used=150, nodes=["node1", "node2"], served=["node1"])
    assert sums(index, "user") == {"nobody": (1, 150, 200, 50, 0)}


def test_each_reads_only_their_own(index):
    store_job(1)
    store_job(2, uid=OTHER_UID, age=900)
    store_job(3, age=800, nodes=["node2"])
    owner, on_node = Access(OWNER_UID), Access(OWNER_UID, "node1")
    assert (ids(index, owner), ids(index, on_node), ids(index, on_node, name="last")) == (
        ["s1", "s3"],
        ["s1"],
        ["s1"],
    )
    assert (ids(index, owner, name="2"), ids(index, owner, name="s2")) == ([], [])
    assert (sums(index, "account", owner)["physics"][0], list(sums(index, "node", on_node))) == (2, ["node1"])
    assert {job.user for job in Archive(index).answer(owner, EVERYTHING).worst} == {"nobody"}
    for asked in (ListRuns(runs=RunFilter(uid=OTHER_UID)), UsageRequest(RunFilter(uid=OTHER_UID), ["user"])):
        with pytest.raises(RefusedError, match="only an admin"):
            Archive(index).answer(owner, asked)


def test_names_filters_and_pages(index):
    for number in range(10, 15):
        store_job(number, age=(20 - number) * DAY)
    assert [ids(index, name=name) for name in ("12", "S12", "last", "1", "t")] == [
        ["s12"],
        ["s12"],
        ["s14"],
        [],
        [],
    ]
    with pytest.raises(UserError, match="fits 5 runs"):
        ids(index, name="s1")
    assert ids(index, runs=RunFilter(NOW - 9 * DAY, NOW - 7 * DAY)) == ["s11", "s12"]
    for newest_first, second_page in ((False, ["s12", "s13"]), (True, ["s12", "s11"])):
        first = Archive(index).answer(Access(), ListRuns(limit=2, newest_first=newest_first))
        assert ids(index, limit=2, newest_first=newest_first, after=first.more) == second_page
    with Run(run_paths(RUNS)[0]) as run:
        assert index.kindred(run.job) == RunFolder(RUNS).kindred(run.job)
        assert index.with_id("s10") == [run.path]


def test_retention_goes_by_age_and_then_by_size_and_the_sums_outlive_it(index):
    paths = [store_job(number, age=1000 - number) for number in range(5)]
    for i, path in enumerate(paths):
        os.utime(path, (100 * i, 100 * i))
    before = answers(index)[0]
    assert index.expire(500, 350, None, {paths[0]}) == 1
    assert index.expire(500, None, 3.5 * paths[4].stat().st_size, {paths[0]}) == 1
    assert run_paths(RUNS) == [paths[0], *paths[3:]]
    assert (answers(index)[0], len(ids(index)), len(ids(index, expired=True))) == (before, 3, 5)


@pytest.mark.parametrize("harm", ["deleted", "emptied", "cut", "overwritten", "pages overwritten"])
@pytest.mark.parametrize("restarted", [False, True])
def test_a_lost_index_is_rebuilt_with_the_same_answers(index, harm, restarted):
    paths = [store_job(number, age=1000 - number, used=number) for number in range(6)]
    index.refresh(60)
    index.expire(NOW + DAY, 1, None, paths[3:])
    next(Path("home/expired").iterdir()).open("a").write('\n["cut by a cra')
    before = answers(index)
    index.close()
    data = FILE.read_bytes()
    if not restarted:
        index.query("PRAGMA user_version")
    if harm == "deleted":
        FILE.unlink()
    else:
        noise = random.Random(0).randbytes(len(data))
        damaged = {"emptied": b"", "cut": data[:9000], "overwritten": noise}.get(
            harm, data[:8192] + noise[8192:]
        )
        FILE.write_bytes(damaged)
    assert answers(Index(RUNS, FILE) if restarted else index) == before
    assert len(before[1].runs) == 6


def test_a_part_never_passes_for_the_whole(index, monkeypatch):
    monkeypatch.setattr(archive, "CATCH_UP_SECONDS", 0)
    monkeypatch.setattr("trimtab.daemon.aggregator.index.AT_ONCE", 1)
    paths = [store_job(number, age=1000 - number) for number in range(3)]
    for _ in range(2):
        with pytest.raises(RefusedError, match="left to read"):
            ids(index)
        assert index.with_id("s0") == paths[:1]
    assert len(ids(index)) == 3


def test_a_released_store_opens_whole_and_a_damaged_file_hides_nothing(index):
    RUNS.mkdir(parents=True)
    Path("old").write_bytes(gzip.decompress((ROOT / "tests/formats/run.trimtab.gz").read_bytes()))
    with Run(Path("old")) as run:
        shutil.copy("old", run_path(RUNS, run.job))
    (RUNS / "0-damaged.trimtab").write_text("no database")
    assert ids(index) == [run.job.key]
    assert [row[:2] for row in sums(index, "user").values()] == [(1, run.ending.cpu_seconds)]


def test_prometheus_is_given_the_week(index):
    for number in range(16):
        store_job(
            number, nodes=[f"node{number % 2}"], seconds=100 + 50 * (number % 2) + number, account='a"\n'
        )
    live = Live()
    live.week = Archive(index).usage(Access(), EVERYTHING)
    samples = [s for family in text_string_to_metric_families(render(live).decode()) for s in family.samples]
    assert {s.labels["node"]: s.value for s in samples if s.name == "trimtab_node_slow"} == {
        "node0": 0,
        "node1": 1,
    }
    assert [s.value for s in samples if s.name == "trimtab_week_jobs" and s.labels["by"] == "account"] == [16]


def test_a_slow_node_is_named_and_alike_nodes_are_not():
    def cluster(seed, slowdown):
        chance, jobs = random.Random(seed), []
        for _ in range(400):
            work, node = chance.randrange(8), chance.randrange(16)
            seconds = 10 * 3**work * chance.lognormvariate(0, 0.1) * (20 if chance.random() < 0.02 else 1)
            jobs.append((str(work), f"node{node}", seconds * (slowdown if node == 3 else 1)))
        return [pace.node for pace in compare_nodes(jobs) if pace.slow]

    assert [cluster(seed, 1.3) for seed in range(30)] == [["node3"]] * 30
    assert [cluster(seed, 1) for seed in range(30)] == [[]] * 30
