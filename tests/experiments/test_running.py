"""Real experiments, from the file to the report."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import psutil
from browser import opened
from support import EXAMPLES, TRIMTAB, build, need, refusal, require, trimtab, trimtab_json, until, write_tree

SCRIPT = """case $1 in
    crash) echo 'no <b>memory</b>' >&2; exit 3;;
    hang) sleep 99;;
    wrong) echo answer 5;;
    *) echo answer 4;;
esac
"""


def results(name):
    paths = sorted(Path("home/experiments", name).glob("results/*.json"), key=lambda path: int(path.stem))
    return [json.loads(path.read_text()) for path in paths]


def test_the_example_from_its_file_to_its_report_its_rules_and_its_pack(monkeypatch):
    need("cc")
    shutil.copytree(EXAMPLES / "matvec", "own")
    for name, changes in {
        "own/matvec.c": {"300000000": "30000000"},
        "own/matvec.yaml": {
            "-O2, ": "",
            "[200, 1000]": "[1000]",
            "[1, 2]": "[1]",
            "blocks: 3": "blocks: 2\nwarmups: 0",
        },
    }.items():
        for old, new in changes.items():
            Path(name).write_text(Path(name).read_text().replace(old, new))
    monkeypatch.setenv("API_TOKEN", "hunter2")
    assert trimtab_json("experiment", "run", "own/matvec.yaml")["done"] == 8
    found = trimtab_json(
        "experiment", "report", "last", "--html", "e.html", "--rules", "best.yaml", "--response", "gflops"
    )
    assert found["rankings"][0]["settings"][0]["levels"]["order"] == "rows"
    assert found["anova"]["terms"]["flags"]["error"] == "whole-plot"
    with opened("e.html") as page:
        assert "The best is" in page.find_element("class name", "advice").text
        assert len(page.find_elements("tag name", "img")) == 4
    first = results("matvec")[0]
    assert {"compiler", "flags", "kernel", "topology"} <= first["provenance"].keys()
    assert "libgomp" in first["provenance"]["libraries"]
    assert "hunter2" not in json.dumps(first)
    assert trimtab_json("report", first["run"])["observe"]
    assert trimtab("run", "--rules", "best.yaml", "sh", "-c", "echo $OMP_NUM_THREADS").stdout == "1\n"

    trimtab("experiment", "pack", "matvec")
    shutil.rmtree("own")
    monkeypatch.setenv("TRIMTAB_HOME", "elsewhere")
    again = trimtab_json("experiment", "repeat", "matvec.tar.gz")
    assert (again["b"], again["kind"], len(again["settings"]), again["differences"]) == (
        "matvec-2",
        "repetition",
        4,
        {},
    )


def test_failures_are_recorded_and_an_interrupted_experiment_resumes(spawn):
    spec = "methods: {m: {run: 'sh app.sh {mode}'}}\nfactors: {mode: [fine, 'a b', crash, hang, wrong]}\n"
    write_tree(
        Path(),
        {
            "app.sh": SCRIPT,
            "e.yaml": spec + "blocks: 1\nwarmups: 0\ntimeout: 4\ncheck: {output: 'answer (\\d+)'}",
        },
    )
    runner = spawn([TRIMTAB, "experiment", "run", "e.yaml"], stderr=subprocess.PIPE)
    until(lambda: results("e"), 60)
    runner.send_signal(signal.SIGINT)
    assert ("again to resume" in runner.communicate(timeout=30)[1], runner.returncode) == (True, 130)
    before = results("e")
    assert "Resuming" in trimtab("experiment", "run", "e.yaml", status=1).stderr
    assert results("e")[: len(before)] == before
    found = trimtab_json("experiment", "report", "e", "--csv", "all.csv")
    failed = {one["setting"]["mode"]: (one["status"], one["problem"]) for one in found["failed"]}
    assert failed == {
        "crash": ("failed", "it ended with status 3: no <b>memory</b>"),
        "hang": ("timeout", "it was stopped after 4 s"),
        "wrong": ("wrong", "its answer was 5, and most gave 4"),
    }
    assert {setting["levels"]["mode"] for setting in found["rankings"][0]["settings"]} == {"fine", "a b"}
    assert Path("all.csv").read_text().count("\n") == 6
    Path("e.yaml").write_text(spec)
    assert "--name" in refusal("experiment", "run", "e.yaml")


def test_modules_pinning_steering_and_a_failed_build(monkeypatch):
    require(Path("/etc/profile.d/modules.sh").exists(), "environment-modules")
    monkeypatch.setenv("MODULEPATH", str(Path("modules").absolute()))
    write_tree(Path(), {"modules/tool/1": "#%Module\nsetenv TOOL one\n", "e.yaml": """
methods:
  good: {run: [sh, -c, 'echo $TOOL $OMP_PLACES $(nproc)'], modules: [tool/1]}
  bad: {build: cc missing.c, run: x}
factors: {threads: [1], pinning: [fill], steering: [on]}
blocks: 1
"""})  # fmt: skip
    assert "its build failed: " in trimtab("experiment", "run", "e.yaml", status=1).stderr
    (good,) = (result for result in results("e") if result["status"] == "ok")
    assert (
        Path(f"home/experiments/e/logs/{good['trial']}.out").read_text()
        == f"one {{{min(os.sched_getaffinity(0))}}} 1\n"
    )
    assert (good["provenance"]["modules"], trimtab_json("report", good["run"])["observe"]) == (
        "tool/1",
        False,
    )


def test_a_run_is_timed_bare_and_watched_apart():
    Path("app").write_text('echo "${TRIMTAB_PROBE:+watched}." >> seen; [ -z "$TRIMTAB_PROBE" ] || sleep 3')
    Path("app").chmod(0o755)  # with no '#!' line
    Path("e.yaml").write_text("methods: {m: {run: ./app}}\nblocks: 1")
    trimtab("experiment", "run", "e.yaml")
    assert Path("seen").read_text().split() == [".", ".", "watched."]
    (result,) = results("e")
    assert result["values"]["time"] < 3 < trimtab_json("report", result["run"])["wall_seconds"]
    assert "cpu" in result["values"]
    assert result["values"]["largest_process_bytes"] < 30e6  # and not the runner's own


def test_runs_that_are_too_short_for_the_watch_are_named():
    Path("e.yaml").write_text("methods: {m: {run: 'true'}}\nblocks: 1\nwatch: timed")
    assert "too short for its own cost" in trimtab("experiment", "run", "e.yaml").stderr
    assert "too short for its own cost" in trimtab("experiment", "report", "e").stdout


NO_PIDFD = """
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <unistd.h>
int main(int count, char **words) {
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 434, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
    struct sock_fprog filter = {4, steps};
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) || execvp(words[1], words + 1);
}
"""


def test_a_killed_experiment_leaves_nothing_running_even_with_no_pidfd(spawn):
    Path("app.sh").write_text(
        "setsid sh -c 'echo $$ > pid.draft; mv pid.draft pid; exec sleep 99' & sleep 99"
    )
    Path("e.yaml").write_text("methods: {m: {run: sh app.sh}}")
    runner = spawn([build(NO_PIDFD), TRIMTAB, "experiment", "run", "e.yaml"])
    until(Path("pid").exists, 60)
    escaped = psutil.Process(int(Path("pid").read_text()))
    runner.kill()
    assert until(lambda: not escaped.is_running())


def test_compare_runs():
    for age, seconds in (("old", 0.3), ("new", 0.9)) * 3:
        trimtab("run", "--tag", f"build={age}", "sleep", seconds)
    found = trimtab_json("compare", "build=old", "build=new")
    assert 1.5 < found["ratio"]["low"] <= found["ratio"]["value"] < 3.3
    assert found["differences"]["command"] == ["sleep 0.3", "sleep 0.9"]
    assert "95% interval" in trimtab("compare", trimtab_json("runs")[0]["id"], "last").stdout
