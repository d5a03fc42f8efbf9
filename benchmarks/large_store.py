"""An aggregator with a year of runs in its index, against one with a single run.

The runs are made up, and retention has removed their files, so they are indexed from `expired/`.
"""

import contextlib
import json
import os
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec
from harness import TRIMTAB, result, scratch, seconds, started
from msgspec.structs import replace

from trimtab.core.records import Accounting
from trimtab.core.usage import Charge, JobCharges
from trimtab.daemon.aggregator.index import INDEX_FILE, Index, IndexEntry, entry_of
from trimtab.store.folder import run_path, run_paths
from trimtab.store.reader import Run

RUNS = int(os.environ.get("RUNS", "1000000"))
YEAR_SECONDS = 365 * 86400
ROUNDS = 5


def write_year(model: IndexEntry, state: Path) -> None:
    chance, now = random.Random(0), model.summary.job.started_unix
    (state / "expired").mkdir()
    with (state / "expired/year.jsonl").open("wb") as file:
        for number in range(RUNS):
            began, uid = now - YEAR_SECONDS * (1 - number / RUNS), 10000 + chance.randrange(500)
            node, account, wall = (
                f"node{chance.randrange(1000)}",
                f"group{uid % 40}",
                chance.uniform(60, 9000),
            )
            job = replace(
                model.summary.job, key=f"s{number}", mode="batch", uid=uid, started_unix=began, host=node,
                batch_job_id=str(number), program=f"app{uid % 90}",
            )  # fmt: skip
            record = Accounting(
                "", name="job", account=account, partition="main", state="COMPLETED", started_unix=began,
                ended_unix=began + wall, limit_seconds=None, nodes=[node], cpus=8, memory_bytes=None,
            )  # fmt: skip
            used = 8 * wall * chance.random()
            whole, *parts = (
                Charge(key, 1, used, 8 * wall, 8 * wall - used) for key in (job.key, node, "serial")
            )
            charges = JobCharges(
                whole, parts[:1], parts[1:], account, "main", job.program, "job", "", "", str(uid), wall
            )
            summary = replace(model.summary, job=job, accounting=record)
            file.write(
                msgspec.json.encode(IndexEntry(run_path(state, job).name, summary, [node], charges)) + b"\n"
            )


def build(folder: Path) -> str:
    """Gives the id of the one real run, which both stores have. A build that was cut short goes on."""
    if not (folder / "large/expired").exists():
        for name in ("small", "large"):
            (folder / name).mkdir()
        subprocess.run(
            ["env", f"TRIMTAB_HOME={folder}/small", TRIMTAB, "run", "sleep", "1"],
            capture_output=True,
            check=True,
        )
        subprocess.run(["cp", "-r", folder / "small/runs", folder / "large"], check=True)
        with Run(run_paths(folder / "small/runs")[0]) as run:
            write_year(entry_of(run), folder / "large")
    with contextlib.closing(Index(folder / "large/runs", folder / "large" / INDEX_FILE)) as index:
        began = time.process_time()
        index.refresh(float("inf"))
        print(f"Indexing took {time.process_time() - began:.0f} s of CPU time.")
    with Run(run_paths(folder / "small/runs")[0]) as run:
        return run.job.key


@contextlib.contextmanager
def served(state: Path, runtime: Path) -> Iterator[list[str]]:
    """Gives the start of a client's command."""
    client = ["env", f"TRIMTAB_SERVICE={runtime}", TRIMTAB]
    service = ["env", f"TRIMTAB_HOME={state}", *client]
    Path("settings.yaml").write_text("aggregator: {slurm: no, metrics: off}")
    with (
        started([*service, "aggregator", "--system", "--config=settings.yaml"]),
        started([*service, "agent", "--system", "--config=settings.yaml"]),
    ):
        while not ((runtime / "probe.sock").exists() and list(runtime.glob("aggregator-*.sock"))):
            time.sleep(0.1)
        seconds([*client, "runs", "--limit=1"])
        yield client


def measure(folder: Path, here: Path) -> None:
    key = build(folder)
    if os.environ.get("BUILD_ONLY"):
        return
    with served(folder / "small", here / "s") as small, served(folder / "large", here / "l") as large:
        print(f"{RUNS:,} runs indexed")
        for words in (["report", key], ["runs", "--limit=50"]):
            pairs = [(seconds([*large, *words]), seconds([*small, *words])) for _ in range(ROUNDS)]
            slow, quick = map(statistics.median, zip(*pairs, strict=True))
            result(f"{words[0]}, over the small store", slow / quick, 2, f"{slow:.2f} and {quick:.2f} s")
        with started(
            [*large, "run", "--tag=probe=1", "sh", "-c", "until [ -e end ]; do sleep 0.5; done"]
        ) as job:
            for words in (["--since=30d"], ["--since=30d", "--by=node"]):
                took = statistics.median(seconds([*large, "usage", *words]) for _ in range(3))
                result(f"usage {' '.join(words)}, seconds", took, 3)
            Path("end").touch()
            job.wait()
        report = json.loads(subprocess.check_output([*large, "report", "last", "--json"]))
        whole = report["tags"] and report["state"] == "finished" and not report["gaps"]
        result("a job ingested meanwhile is whole", float(bool(whole)), 1, at_least=True)


if __name__ == "__main__":
    with scratch() as here:
        measure(Path(sys.argv[1]) if sys.argv[1:] else here, here)
