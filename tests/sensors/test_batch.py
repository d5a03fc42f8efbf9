import json
import os

import pytest
from support import reference, require

from trimtab.sensors import batch
from trimtab.sensors.batch import member_of, parse_place
from trimtab.sensors.labels import batch_labels


def test_the_cgroups_of_real_clusters():
    for case in json.loads(reference("procfs/slurm-cgroups.json").read_text()):
        prefix = "" if case["kind"] == "file" else "0::" if case["cgroup_version"] == 2 else "4:cpuset:"
        place = parse_place((prefix + case["content"]).encode())
        if case["job_id"] is None and case["sluid"] is None:
            assert place is None or place.scheduler != "slurm", case
            continue
        expected = case["job_id"] and str(case["job_id"]), case["sluid"], case["step"], case["uid"]
        assert (place.job, place.opaque, place.step, place.uid) == expected, case
        assert place.task == (case["task"] and int(case["task"])), case


@pytest.mark.parametrize(
    ("path", "scheduler", "job"),
    [
        ("/torque/1182724.batch", "pbs", "1182724"),
        ("/pbs_jobs.service/jobid/77[3].head", "pbs", "77[3]"),
        ("/lsf/cluster1/job.501.2042.1700000000", "lsf", "501"),
    ],
)
def test_other_schedulers(path, scheduler, job):
    assert parse_place(f"3:memory:{path}\n".encode())[:2] == (scheduler, job)


def test_labels_from_the_environment():
    assert batch_labels({"PBS_JOBID": "12.head"}) == {
        "scheduler": "pbs",
        "batch_job_id": "12",
        "slurm_job_id": None,
    }
    assert batch_labels({"LSB_JOBID": "9"})["scheduler"] == "lsf"


@pytest.mark.parametrize("made_by_root", [True, False])
def test_a_cgroup_that_a_user_made_is_no_job(tmp_path, monkeypatch, made_by_root):
    require(os.geteuid() == 0, "root, to own a folder as Slurm does")
    path = "/user.slice/slurmstepd.scope/job_7/step_0/user/task_0"
    (tmp_path / path[1:]).mkdir(parents=True)
    os.chown(tmp_path / "user.slice/slurmstepd.scope", 0 if made_by_root else 1234, -1)
    files = {"cgroup": f"0::{path}\n", "mountinfo": f"1 1 0:1 / {tmp_path} rw - cgroup2 cgroup2 rw\n"}
    monkeypatch.setattr(batch, "read_once", lambda name: files[name.rpartition("/")[2]].encode())
    member = member_of(os.getpid())
    assert (member and member.job) == ("7" if made_by_root else None)
