"""If trimtab fails, the job goes on with its own settings, and what was recorded still opens."""

import os
import subprocess
from pathlib import Path

import psutil
import pytest
from support import CPUS, TRIMTAB, need, need_two_cpus, recorded, require, trimtab, trimtab_json, until

from trimtab.core.records import Action


def private_pair(run):
    """The aggregator and the agent."""
    parts = {child.name(): child for child in run.children(recursive=True)}
    return [parts["trimtab-store"], parts["trimtab-agent"]]


def repaired_and_recorded(stacked):
    stacked.run().wait_for_repair()
    until(lambda: recorded(Action))


@pytest.mark.parametrize("part", ["aggregator", "agent"])
def test_a_killed_part(stacked, part):
    repaired_and_recorded(stacked)
    private_pair(stacked.process)[part == "agent"].kill()
    until(lambda: stacked.masks == stacked.home)
    assert f"its {part} was killed" in stacked.stop()
    report = trimtab_json("report", "last")
    assert (report["exit_code"], report["actions"][0]["undone_at"] > 0) == (0, True)


@pytest.mark.sharing
def test_a_hung_agent(spawn):
    need_two_cpus()
    run = spawn([TRIMTAB, "run", "cat"], stdin=subprocess.PIPE, stderr=subprocess.PIPE)
    pid = until(lambda: trimtab_json("jobs"))[0]["pid"]
    trimtab("set", "last", f"pin={CPUS[1]}")
    assert os.sched_getaffinity(pid) == {CPUS[1]}
    private_pair(run)[1].suspend()
    until(lambda: os.sched_getaffinity(pid) == set(CPUS), seconds=60)
    assert ("stopped answering" in run.communicate(timeout=30)[1], run.returncode) == (True, 0)


def test_trimtab_itself_killed(stacked):
    repaired_and_recorded(stacked)
    pair = private_pair(stacked.process)
    stacked.process.kill()
    until(lambda: stacked.masks == stacked.home)
    until(lambda: not any(part.is_running() and part.status() != psutil.STATUS_ZOMBIE for part in pair))
    assert all(psutil.Process(pid).status() == psutil.STATUS_RUNNING for pid in stacked.pids)
    assert trimtab_json("report", "last")["actions"][0]["undone_because"] == "trimtab stopped"


def test_the_disk_fills(stacked):
    need("mount")
    Path("home").mkdir()
    mounted = subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", "home"], capture_output=True)
    require(mounted.returncode == 0, "the right to mount a tmpfs")
    try:
        repaired_and_recorded(stacked)
        until(
            lambda: (
                subprocess.run("cat /dev/zero >> home/filler", shell=True, capture_output=True)
                and stacked.masks == stacked.home
            )
        )
        assert "The job goes on" in stacked.stop()
        assert trimtab_json("report", "last")["actions"]
        assert trimtab("export", "last").stdout.count("\n") > 10
    finally:
        subprocess.run(["umount", "--lazy", "home"], check=True)


def test_a_store_that_cannot_be_made():
    Path("home").write_text("a file is in the way")
    done = trimtab("run", "sh", "-c", "sleep 1.5; echo ran; exit 3", status=3)
    assert done.stdout == "ran\n"
    assert "not stored" in done.stderr


def test_a_runtime_folder_that_others_can_write_is_not_used():
    Path(os.environ["XDG_RUNTIME_DIR"], "trimtab").mkdir(mode=0o755)
    done = trimtab("run", "echo", "ran")
    assert (done.stdout, "not a private folder" in done.stderr) == ("ran\n", True)
