"""Made-up runs of a scheduler's jobs, in a store."""

import pwd
import time
from pathlib import Path

from simulation import new_job

from trimtab.core.records import Accounting, Ending, Usage
from trimtab.store.writer import RunWriter

OWNER_UID, OTHER_UID = (pwd.getpwnam(name).pw_uid for name in ("nobody", "daemon"))
DAY = 86400
NOW = float(int(time.time()))


def store_job(number, *records, folder="home/runs", age=1000, seconds=100, used=100, uid=OWNER_UID, **slurm):
    """It has two CPUs and 1 GiB on each of its nodes, and works on the first that its store serves."""
    started, nodes = NOW - age, slurm.get("nodes", ["node1"])
    host = slurm.get("served", nodes)[0]
    labels = {"scheduler": "slurm", "batch_job_id": str(number), "slurm_job_id": str(number)}
    job = new_job(f"s{number}", mode="batch", uid=uid, host=host, started_unix=started, **labels)
    record = {
        "name": "job", "account": "physics", "partition": "main", "state": "COMPLETED",
        "started_unix": started,
        "ended_unix": started + seconds, "limit_seconds": 3600, "nodes": nodes, "served": nodes,
        "cpus": 2 * len(nodes), "memory_bytes": 2.0**30 * len(nodes), "exit_code": 0,
    }  # fmt: skip
    writer = RunWriter(Path(folder), job)
    usage = Usage("u", host, 2, 2.0**30, used, peak_held_bytes=2.0**28, threads=1)
    ending = Ending(wall_seconds=seconds, cpu_seconds=used)
    writer.add_records([usage, Accounting("", **record | slurm), ending, *records])
    writer.commit()
    return writer.path
