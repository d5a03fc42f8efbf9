"""`tune` and `run --tuned`, on real commands."""

import json
import os
import signal
import subprocess
from pathlib import Path

import msgspec
import psutil
import pytest
from support import TRIMTAB, refusal, trimtab, trimtab_json, until

from trimtab.experiments.tuning.applying import after_run, apply_tuned, this_machine
from trimtab.experiments.tuning.stored import Machine, Results, Tuned

# Each bad level would be the fastest, if it counted.
APP = """read -r given
case $1 in
    crash) kill -SEGV $$;;
    hang) setsid sh -c 'echo $$ > escaped; exec sleep 99' & sleep 99;;
    wrong) echo answer 5; echo 1 > result; exit;;
    file) echo answer $given; echo 2 > result; exit;;
    slow) sleep 0.4;;
esac
echo answer $given; echo 1 > result
"""


def test_bad_candidates_cannot_win_and_the_search_resumes_and_is_applied(spawn):
    Path("app.sh").write_text(APP)
    Path("input").write_text("4\n")
    command = ["sh", "app.sh", "{mode}"]
    words = [
        "tune",
        "--json",
        "--runs=22",
        "--file=result",
        "--factor=mode=slow,crash,hang,wrong,file,fast",
        *command,
    ]
    with Path("input").open() as given:
        first = spawn([TRIMTAB, *words], stdin=given, stderr=subprocess.PIPE)
        until(lambda: list(Path().glob("home/experiments/*/results/4.json")), 90)
        first.send_signal(signal.SIGINT)
        said = first.communicate(timeout=30)[1]
        assert "will run up to 22 times" in said
        assert ("again to resume" in said, first.returncode) == (True, 130)
        done = trimtab(*words, stdin=given)
    assert "Resuming" in done.stderr
    assert len(trimtab_json("runs")) == 1  # the first run was not made again
    found = json.loads(done.stdout)
    assert (found["argv"], found["answer"]) == (["sh", "app.sh", "fast"], "same")
    assert 1 < found["low"] <= found["speedup"] <= found["high"]
    assert found["runs"] <= 22
    assert found["changes"][0]["name"] == "mode=fast"
    failed = {one["name"]: (one["status"], one["problem"]) for one in found["failed"]}
    assert failed["mode=crash"] == ("failed", "it was killed by signal 11")
    assert failed["mode=hang"][0] == "timeout"
    assert failed["mode=wrong"] == ("wrong", "its output has 'answer 5' in place of 'answer 4'")
    assert failed["mode=file"] == ("wrong", "result has '2' in place of '1'")
    assert not psutil.pid_exists(int(Path("escaped").read_text()))

    report = trimtab_json("experiment", "report", found["experiment"])
    assert (report["done"], report["planned"]) == (found["runs"], found["runs"])
    assert "mode=fast" in report["rankings"][0]["settings"][0]["levels"]["method"]
    applied = trimtab("run", "--tuned", *command, input="7\n")
    assert (applied.stdout, "sh app.sh fast" in applied.stderr) == ("answer 7\n", True)


def test_a_candidate_that_runs_out_of_memory_or_comes_near_the_limit_cannot_win(cgroup):
    limited = cgroup("memory", "memory.limit_in_bytes", "memory.max", 500 * 2**20)
    Path("app.sh").write_text(
        '[ "$1" = 1 ] && sleep 2; dd if=/dev/zero of=/dev/null bs=$1M count=1 status=none'
    )
    words = [TRIMTAB, "tune", "--json", "--runs=9", "--factor=mib=1,600,190", "sh", "app.sh", "{mib}"]
    done = subprocess.run(
        [*limited, *words], env=os.environ | {"SLURM_MEM_PER_NODE": "200"}, capture_output=True, text=True
    )
    found = json.loads(done.stdout)
    assert {one["name"]: one["status"] for one in found["failed"]} == {
        "mib=600": "memory",
        "mib=190": "memory",
    }
    assert (found["won"], found["speedup"], found["argv"][-1]) == (False, 1, "1")
    assert found["memory"]["limit_bytes"] == 200 * 2**20


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("echo no such input >&2; exit 3", "fails by itself (it ended with status 3: no such input)"),
        ("echo loss 0.$$", "differs from itself (its output had 'loss 0."),
    ],
)
def test_a_baseline_that_fails_or_differs_from_itself(script, words):
    done = trimtab("tune", "sh", "-c", script, status=2)
    assert words in done.stderr.splitlines()[-1]
    assert not Path("home/tuned").exists()


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("--factor=block=1,2", "has no {block}"),
        ("--factor=A=1,1", "repeated level"),
        ("--allow=shrink", "does not take 'shrink'"),
        ("--ignore=(", "regular expression"),
        ("--budget=nan", "--budget"),
        ("--sbatch=-c4", "needs --slurm"),
    ],
)
def test_mistakes(option, words):
    assert words in refusal("tune", option, "true")


def store(command, **fields):
    tuned = Tuned(
        command=command, machine=this_machine(), experiment="e", tuned_unix=0, won=True, set={}, unset=[],
        argv=command, before={}, threads=False, speedup=2, low=1.5, high=2.5, baseline_seconds=20, seconds=10,
        answer="same",
    )  # fmt: skip
    Results(command).save(msgspec.structs.replace(tuned, **fields))


def test_run_applies_a_result_but_keeps_what_the_user_has_set_since():
    command = ["sh", "-c", "echo $A $B $C ${D-unset} $LD_PRELOAD"]
    changes = {"A": "tuned", "B": "tuned", "C": "tuned", "LD_PRELOAD": "libm.so.6"}
    store(command, set=changes, unset=["D"], before={"B": "old", "D": "old"})
    done = trimtab("run", "--tuned", *command, env=os.environ | {"B": "old", "C": "mine", "D": "old"})
    assert done.stdout.startswith("tuned tuned mine unset libm.so.6:")
    assert "unset D; A=tuned; B=tuned" in done.stderr
    assert "left C as you have set" in done.stderr
    plain = trimtab("run", *command)
    assert (plain.stdout.split()[0], "`run --tuned`" in plain.stderr) == ("unset", True)


def test_a_result_is_for_one_program_on_one_kind_of_machine(monkeypatch):
    def reason(exact=False):
        applied = apply_tuned(command, exact=exact)
        assert (applied.argv, applied.variables) == (command, {})
        return applied.lines[0]

    command = ["sh", "app.sh"]
    for folder in ("one", "two"):
        Path(folder).mkdir()
        Path(folder, "app.sh").touch()
    monkeypatch.chdir("one")
    store(command, set={"A": "1"}, machine=Machine(this_machine().processor, 99))
    assert "was tuned for 99 CPUs" in reason()
    store(command, set={"A": "1"}, threads=True)
    assert "--exact rules out" in reason(exact=True)
    store(command, set={"LD_PRELOAD": "/gone.so"})
    assert "needs /gone.so" in reason()
    for text, words in (("{", "is damaged"), ('{"format": 99}', "a newer trimtab")):
        for path in Path("../home/tuned").glob("*/*.json"):
            path.write_text(text)
        assert words in reason()
    monkeypatch.chdir("../two")
    assert "has not been tuned" in reason()


@pytest.mark.parametrize(
    ("plain", "tuned", "flagged"),
    [
        ([], [10.5, 11], False),
        ([], [10, 25], False),
        ([], [21, 20], True),
        ([60], [30, 31], False),  # its work has grown
        ([10], [10.2, 10.1], False),  # a plain run was repaired
        ([7], [10.2, 10.1], True),
    ],
)
def test_a_result_that_has_stopped_helping_is_flagged(plain, tuned, flagged):
    store(["true"], set={"A": "1"})
    for seconds in plain:
        after_run(["true"], None, seconds)
    said = [after_run(["true"], apply_tuned(["true"], exact=False), seconds) for seconds in tuned]
    assert ("stopped helping" in "".join(said[-1])) == flagged
