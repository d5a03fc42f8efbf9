"""From squeue's rows to runs, with no Slurm."""

import time
from pathlib import Path

from simulation import new_job

from trimtab.core.messages import PROTOCOL_VERSION, Batch, Hello
from trimtab.core.records import Ending, Task, Usage
from trimtab.daemon.aggregator.ingest import Ingest
from trimtab.daemon.aggregator.live import Live
from trimtab.daemon.aggregator.slurm import Attempts, expand_hosts, parse_attempt
from trimtab.store.folder import open_each, run_paths

START = int(time.time()) + 1000


def row(**fields):
    return {
        "JobID": "7", "UserID": "0", "ArrayJobID": "7", "ArrayTaskID": "N/A", "State": "RUNNING",
        "StartTime": str(START), "EndTime": "NONE", "TimeLimit": "1-02:03:04", "NodeList": "node1",
        "NumCPUs": "2", "tres-alloc": "cpu=2,mem=1.50G,node=1", "RestartCnt": "0", "exit_code": "0",
        "BatchFlag": "1", "Account": "(null)", "Partition": "main", "Name": "job",
    } | {name: str(value) for name, value in fields.items()}  # fmt: skip


class Cluster:
    def __init__(self):
        self.ingest, self.attempts, self.sequence = Ingest(Path("runs"), Live()), Attempts(), 0
        self.ingest.receive(0, b"agent", Hello(PROTOCOL_VERSION, "node1", "session"))
        self.send([])

    def send(self, records, key="s7"):
        self.sequence += 1
        self.ingest.receive(0, b"agent", Batch(self.sequence, [], [(key, record) for record in records]))
        self.ingest.tick(0, everything=True)

    def run(self, began, seconds, step):
        job = new_job("s7", mode="batch", started_unix=START + began, started_clock=began)
        usage = Usage(str(began), "node1", 2, cpu_seconds=seconds)
        ending = Ending(wall_seconds=seconds, cpu_seconds=seconds)
        self.send([job, Task(f"p{began}", 1, None, "sh", step=step), usage, ending])

    def list(self, *rows):
        for attempt in self.attempts.update(list(rows)):
            self.ingest.add_attempt(attempt)

    def runs(self):
        return [
            (run.accounting.state, run.ending.cpu_seconds, run.accounting.served)
            for run in open_each(run_paths(Path("runs")), print)
        ]


def test_slurms_forms():
    assert expand_hosts("gpu1,r[1-2]n[09-10,12]") == [
        "gpu1",
        *(f"r{r}n{n}" for r in "12" for n in ("09", 10, 12)),
    ]
    attempt = parse_attempt(
        row(ArrayJobID=5, ArrayTaskID=0, State="FAILED", EndTime=START, exit_code=3 * 256)
    )
    record = attempt.record
    assert (attempt.array_task, record.exit_code, record.account) == ("5_0", 3, "")
    assert (record.limit_seconds, record.memory_bytes) == (93784, 1.5 * 2**30)
    assert parse_attempt(row(State="CANCELLED", EndTime=START, exit_code=15)).record.exit_code == 143
    assert parse_attempt(row(State="CANCELLED", EndTime=START, NodeList="")) is None


def test_a_job_that_is_requeued_at_once_has_a_run_for_each_start():
    cluster = Cluster()
    cluster.list(row())
    cluster.run(0, 10, "batch")
    cluster.list(row(State="PENDING", RestartCnt=1, NodeList=""))
    cluster.run(20, 5, "batch")
    cluster.list(row(State="COMPLETED", RestartCnt=1, StartTime=START + 20, EndTime=START + 25))
    assert cluster.runs() == [("REQUEUED", 10, ["node1"]), ("COMPLETED", 5, ["node1"])]


def test_an_salloc_stays_one_run_across_a_long_pause():
    cluster = Cluster()
    cluster.list(row(BatchFlag=0))
    cluster.run(100, 10, "0")
    cluster.list(row(BatchFlag=0))
    cluster.run(5000, 5, "1")
    cluster.list(row(BatchFlag=0, State="COMPLETED", EndTime=START + 6000))
    assert cluster.runs() == [("COMPLETED", 15, ["node1"])]


def test_an_unseen_script_is_not_called_idle_and_what_was_spooled_joins_its_run():
    cluster = Cluster()
    cluster.list(row(State="COMPLETED", EndTime=START + 100), row(JobID=8, NodeList="elsewhere1"))
    assert cluster.runs() == [("COMPLETED", 0, [])]
    cluster.run(0.5, 99, "batch")
    assert [run[:2] for run in cluster.runs()] == [("COMPLETED", 99)]
