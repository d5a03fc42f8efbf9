"""What is recorded of jobs under a real Slurm with two nodes, against getrusage and Slurm's own log."""

import json
import os
import time
from datetime import datetime
from pathlib import Path

import pytest
from hosts import OTHER, OWNER, Host
from slurm_site import SlurmSite
from support import TRIMTAB, python, until

from trimtab.control.detectors.base import RunTotals
from trimtab.control.detectors.efficiency import describe_efficiency
from trimtab.core.records import Note
from trimtab.store.folder import open_each, run_paths
from trimtab.store.reader import Run

WORK = """
import json, os, resource, time
held = b"x" * 80 * 2**20
while time.process_time() < 1.5:
    pass
time.sleep(3)
usage = resource.getrusage(resource.RUSAGE_SELF)
json.dump([usage.ru_utime + usage.ru_stime, 1024 * usage.ru_maxrss], open(os.environ["SLURM_JOB_ID"], "w"))
"""
LEAK = "import time; time.sleep(2); held = [b'x' * 2**20 for _ in range(1000)]"
SHELL_JOB = "sleep 1.5 & while kill -0 $! 2> /dev/null; do (/bin/true & /bin/true); sleep 0.02; done"


@pytest.fixture
def new_site(spawn, site):
    made = []

    def make(**options):
        made.append(SlurmSite(Host(spawn, site, "localhost"), **options))
        return made[0]

    yield make
    for one in made:
        one.close()


def unix_time(text):
    return datetime.fromisoformat(text).timestamp()


def test_each_kind_of_job_agrees_with_getrusage_and_slurms_log(new_site):
    slurm = new_site(scripts=["epilog"])
    head = slurm.head
    requeued = slurm.submit(
        '[ "$SLURM_RESTART_COUNT" ] && exec sleep 2; touch began; sleep 100', "-w", "node2"
    )
    timed_out = slurm.submit("sleep 100", "--time=5")
    wide = slurm.submit(python(WORK), "-N2", "-c2", "-A", "physics", "-J", "wide|name", "-o", "out.%N.%8j")
    array = slurm.submit("sleep 1; exit $SLURM_ARRAY_TASK_ID", "--array=4-5", user=OTHER)
    brief, killed = slurm.submit("true"), slurm.submit(python(LEAK), "--mem=100")
    head.run("salloc", "-N1", "-J", "idle", "sleep", 5, user=OWNER)
    until((head.folder / "began").exists)
    until(lambda: '"RUNNING"' in head.run(TRIMTAB, "report", requeued, "--json", status=None).stdout, 60)
    head.run("scontrol", "requeue", requeued)
    head.run("scontrol", "update", f"JobId={timed_out}", "EndTime=now")
    slurm.wait()
    logged = slurm.logged()

    def settled():
        runs = head.json("runs")
        records = [run["scheduler_record"] for run in runs]
        return len(runs) == len(logged) and all(r and r["state"] != "RUNNING" for r in records) and runs

    runs = until(settled, 60, every=1)
    assert len(logged) == 9
    for line in logged:
        began, ended = unix_time(line["StartTime"]), unix_time(line["EndTime"])
        (run,) = [
            run for run in runs
            if (run["slurm_job_id"], run["scheduler_record"]["started_unix"]) == (line["JobId"], began)
        ]  # fmt: skip
        with Run(Path(run["path"])) as opened:
            record, used = run["scheduler_record"], describe_efficiency(RunTotals.of_run(opened))
        assert record["state"] == line["JobState"].replace("PENDING", "REQUEUED"), line
        assert (len(used["nodes"]), used["cpus"]) == (int(line["NodeCnt"]), int(line["ProcCnt"])), line
        assert used["allocated_cpu_seconds"] / used["cpus"] == pytest.approx(ended - began, abs=3), line
        assert (
            used["allocated_memory_bytes"] == (100 if line["JobId"] == killed else 200 * used["cpus"]) * 2**20
        )

    def report(name, user=OWNER):
        found = head.json("report", name, user=user)
        return found | {"kinds": [finding["kind"] for finding in found["findings"]]}

    found = report(wide)
    cpu_seconds, peak_bytes = json.loads((head.folder / wide).read_text())
    assert found["efficiency"]["cpu_seconds"] == pytest.approx(cpu_seconds, abs=0.2)
    assert found["efficiency"]["peak_memory_bytes"] == pytest.approx(peak_bytes, rel=0.15)
    assert [found["scheduler_record"][key] for key in ("name", "account", "nodes")] == [
        "wide|name", "physics", ["node1", "node2"],
    ]  # fmt: skip
    assert not [task for task in found["tasks"] if "trimtab" in task["name"]]
    assert "CPU used:" in (head.folder / f"out.node1.{int(wide):08}").read_text()
    assert [report(f"{array}_{task}", OTHER)["exit_code"] for task in (4, 5)] == [4, 5]
    assert "CPU used:" in (head.folder / f"slurm-{array}_5.out").read_text()
    assert (report(timed_out)["kinds"][0], report(brief)["exit_code"]) == ("time_limit", 0)
    assert report(killed)["scheduler_record"]["state"] == "OUT_OF_MEMORY"
    assert (
        "idle_allocation"
        in report(str(max(int(line["JobId"]) for line in logged if line["Name"] == "idle")))["kinds"]
    )
    assert [(row["key"], row["jobs"]) for row in head.json("usage", user=OTHER)] == [(OTHER, 2)]
    assert "only an admin" in head.refusal("usage", "--user", OWNER, user=OTHER)

    # With the aggregator down, a node says so at once, and its silence outlasts the restart.
    slurm.aggregator.terminate()
    slurm.aggregator.wait()
    assert "does not answer" in head.run(*slurm.on("node1", TRIMTAB, "runs"), status=2).stderr
    slurm.agents["node2"].terminate()
    slurm.start_aggregator()
    scrape = "import urllib.request as u; print(u.urlopen('http://127.0.0.1:9775/metrics').read().decode())"
    week = f'trimtab_week_jobs{{by="user",key="{OTHER}"}} 2'
    page = until(lambda: week in (text := head.run(*python(scrape)).stdout) and text, 30, every=0.5)
    assert 'trimtab_node_last_seen_timestamp_seconds{node="node2"}' in page


def test_no_short_shell_job_is_dropped_on_a_loaded_node(new_site, spawn):
    """Slurm is not asked, so that only the agents can have made the runs."""
    count, slurm = int(os.environ.get("SHORT_JOBS", "12")), new_site(settings="aggregator: {slurm: no}")
    for _ in range(2):
        spawn(["sh", "-c", "while :; do /bin/true; done"])
    began = time.monotonic()
    slurm.submit(SHELL_JOB, f"--array=1-{count}", "-w", "node1", "-o", "/dev/null")
    slurm.wait(60 + 2 * count)
    # A starved agent may be some jobs behind.
    until(lambda: len(slurm.head.json("runs")) >= count and not slurm.head.json("jobs"), 60, every=0.5)
    whole = [
        run.job.batch_job_id
        for run in open_each(run_paths(slurm.head.state / "runs"), pytest.fail)
        if run.state == "finished" and run.ending.wall_seconds > 1.4
        and "stopped" not in {note.key for note in run.records(Note)}
    ]  # fmt: skip
    print(f"{len(whole)} of {count} jobs were watched to their ends, in {time.monotonic() - began:.0f} s")
    assert sorted(whole) == sorted(line["JobId"] for line in slurm.logged())
    assert len(whole) == count
