import json
import os

import pytest
from support import reference, require

from trimtab.sensors.labels import batch_labels
from trimtab.sensors.schedulers import scan
from trimtab.sensors.schedulers.scan import member_of, parse_place

ID = "0123456789abcdef" * 4


def test_the_cgroups_of_real_clusters():
    for case in json.loads(reference("procfs/slurm-cgroups.json").read_text()):
        prefix = "" if case["kind"] == "file" else "0::" if case["cgroup_version"] == 2 else "4:cpuset:"
        place = parse_place((prefix + case["content"]).encode())
        if case["job_id"] is None and case["sluid"] is None:
            assert place is None or place.scheduler.name != "slurm", case
            continue
        expected = case["job_id"] and str(case["job_id"]), case["sluid"], case["step"]
        assert (place.job, place.parts.get("opaque"), place.step) == expected, case
        assert int(place.parts.get("uid", -1)) == (-1 if case["uid"] is None else case["uid"]), case
        assert place.task == (case["task"] and int(case["task"])), case


@pytest.mark.parametrize(
    ("path", "scheduler", "job"),
    [
        ("/torque/1182724.batch", "pbs", "1182724"),
        ("/pbs_jobs.service/jobid/77[3].head", "pbs", "77[3]"),
        ("/lsf/cluster1/job.501.2042.1700000000", "lsf", "501"),
        (f"/docker/{ID}", "docker", ID[:12]),
        (f"/system.slice/docker-{ID}.scope", "docker", ID[:12]),
        (f"/machine.slice/libpod-{ID}.scope/container", "podman", ID[:12]),
        (f"/libpod_parent/libpod-{ID}", "podman", ID[:12]),
        (f"/kubepods/pod{ID[:32]}/{ID}", "kubernetes", ID[:12]),
        (f"/docker/{ID}/slurm/uid_5/job_7/step_0", "slurm", "7"),
    ],
)
def test_other_schedulers(path, scheduler, job):
    place = parse_place(f"3:memory:{path}\n".encode())
    assert (place.scheduler.name, place.job) == (scheduler, job)


def test_the_recorded_paths_of_pbs_lsf_and_slurm():
    rows = [line.split("\t") for line in reference("devices/cgroup-paths.tsv").read_text().splitlines()[1:]]
    assert len(rows) >= 11
    for path, scheduler, job, _ in rows:
        place = parse_place(f"0::{path}\n".encode())
        assert (place.scheduler.name, place.job or "(opaque)") == (scheduler, job), path


@pytest.mark.parametrize(
    ("file", "pod", "container"),
    [
        ("cgroups_pid_in_pod", "2c48913c-b29f-11e7-9350-020968147796", "9bca8d63d5fa"),
        ("systemd_cgroups_pid_in_pod", "2c48913c-b29f-11e7-9350-020968147796", "9bca8d63d5fa"),
        ("cgroups_pid_in_kind_pod", "a2830d0d-b0f0-4ff0-81b5-0ee4e299cf80", "09bc3d7ade83"),
        ("systemd_crio_cgroups_pid_in_pod", "a2830d0d-b0f0-4ff0-81b5-0ee4e299cf80", "09bc3d7ade83"),
    ],
)
def test_recorded_pods(file, pod, container):
    place = parse_place(reference(f"devices/kubernetes/{file}.txt").read_bytes())
    assert (place.scheduler.name, place.job) == ("kubernetes", container)
    assert place.scheduler.tags(place.parts) == {"pod": pod}


@pytest.mark.parametrize("file", ["cgroups_pid_not_in_pod", "cgroups_pid_in_crio_pod"])
def test_a_path_that_names_no_pod_is_no_job(file):
    assert parse_place(reference(f"devices/kubernetes/{file}.txt").read_bytes()) is None


@pytest.mark.parametrize("runtime", ["libpod", "crio"])
def test_a_runtimes_monitor_is_no_container(runtime):
    assert parse_place(f"0::/machine.slice/{runtime}-conmon-{ID}.scope".encode()) is None


def test_to_an_agent_inside_a_container_it_is_no_job(tmp_path, monkeypatch):
    require(os.geteuid() == 0, "root, to own a folder as Docker does")
    (tmp_path / "docker" / ID).mkdir(parents=True)
    mounts = f"1 1 0:1 / {tmp_path} rw - cgroup2 cgroup2 rw\n"
    files = {f"/proc/{os.getpid()}/cgroup": f"0::/docker/{ID}", "/proc/self/mountinfo": mounts}
    monkeypatch.setattr(scan, "read_once", lambda name: files.get(name, "0::/").encode())
    assert member_of(os.getpid()).folder == tmp_path / "docker" / ID
    files["/proc/self/cgroup"] = f"0::/docker/{ID}"
    assert member_of(os.getpid()) is None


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
    monkeypatch.setattr(scan, "read_once", lambda name: files[name.rpartition("/")[2]].encode())
    member = member_of(os.getpid())
    assert (member and member.job) == ("7" if made_by_root else None)
