"""Real jobs that are slow, stuck or killed, under `trimtab run`."""

import json
import re
import signal
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import pytest
from support import MPIRUN, ROOT, TRIMTAB, build, need, python, refusal, trimtab, trimtab_json, until

JOBS = ROOT / "benchmarks/jobs"
MIB = 2**20


def findings():
    return {finding["kind"]: finding for finding in trimtab_json("report", "last")["findings"]}


def test_ranks_that_spin_for_ever_are_reported_once_and_their_stacks_grouped(spawn):
    need("mpirun")
    ranks = build(JOBS / "ranks.c", compiler="mpicc")
    # They yield, so that the tests beside this one keep their CPUs.
    command = [*MPIRUN, "--mca", "mpi_yield_when_idle", 1, "-np", 3, "nice", "-n", 19, ranks, "receive"]
    with Path("said").open("w") as said:
        run = spawn([TRIMTAB, "run", "--observe", "--", *command], stderr=said)
    until(lambda: "It is hung" in Path("said").read_text(), 90, 0.2)
    assert re.search(r"rank 0 waits in MPI_Recv.*ranks 1\D+2 wait in MPI_Barrier", Path("said").read_text())

    odd, rest, *_ = trimtab_json("stacks", "last")
    assert [(group["ranks"], group["state"]) for group in (odd, rest)] == [
        ([0], "waits in MPI_Recv"),
        ([1, 2], "waits in MPI_Barrier"),
    ]
    run.send_signal(signal.SIGTERM)
    run.wait()
    assert Path("said").read_text().count("It is hung") == 1
    assert findings()["hung"]["fatal"]


def test_a_deadlocks_stacks_are_read_without_stopping_it(spawn):
    spawn([TRIMTAB, "run", "--", build(JOBS / "hangs.c", "-fopenmp"), "order"], stderr=subprocess.DEVNULL)
    until(lambda: trimtab_json("jobs"), 60, 0.2)
    shown = until(lambda: (text := trimtab("stacks", "last").stdout).count("a mutex") == 2 and text, 60, 0.5)
    assert re.search(r"> main .*hangs.c:\d+", shown) and re.search(r"> audit .*hangs.c:\d+", shown)


def test_a_spike_is_in_the_peak_and_a_kill_never_brings_advice_for_less(cgroup):
    limited = cgroup("memory", "memory.limit_in_bytes", "memory.max", 300 * MIB)
    spike = "import resource; b'x' * (150 << 20); print(resource.getrusage(0).ru_maxrss * 1024)"
    done = subprocess.run([*limited, TRIMTAB, "run", "--", *python(spike)], capture_output=True, text=True)
    assert "of the 300 MiB allowed" in done.stderr
    memory = trimtab_json("report", "last")["memory"]
    assert memory == {
        "peak_bytes": pytest.approx(int(done.stdout), 0.05),
        "limit_bytes": 300 * MIB,
        "oom_kills": 0,
    }

    done = subprocess.run(
        [*limited, TRIMTAB, "run", "--", *python("b'x' * (400 << 20)")], capture_output=True
    )
    assert done.returncode == -signal.SIGKILL
    report = trimtab_json("report", "last")
    assert (report["findings"][0]["kind"], report["memory"]["oom_kills"]) == ("out_of_memory", 1)
    assert "600M" in report["advice"][0]


HOT = """
import time
def tokenise():
    while time.process_time() < 2.5:
        sum(i for i in range(9999))
tokenise()
"""


def test_the_users_own_function_is_named_in_python_and_in_c():
    Path("hot.py").write_text(HOT)
    done = trimtab("run", "--profile", "--", sys.executable, "hot.py")
    assert "went to tokenise (hot.py:5)" in done.stderr
    assert trimtab_json("report", "last")["functions"][0]["share"] > 0.8

    # Nearly all its time is inside libm, which has no frame pointers.
    done = trimtab("run", "--profile", "--", build(JOBS / "amdahl.c", "-fopenmp", "-lm"), 5, 0)
    assert re.search(r"went to build_mesh \(amdahl.c:\d+\)", done.stderr)
    profile = json.loads(trimtab("export", "last", "--format", "speedscope").stdout)
    names = [frame["name"] for frame in profile["shared"]["frames"]]
    (sampled,) = profile["profiles"]
    assert len(sampled["samples"]) == len(sampled["weights"])
    assert any(
        names[a] == "main" and names[b] == "build_mesh" for s in sampled["samples"] for a, b in pairwise(s)
    )
    trimtab("report", "last", "--html", "run.html")
    assert "A flame graph" in Path("run.html").read_text()


def test_serial_requests_are_named_and_a_run_with_no_samples_says_how_to_get_them():
    trimtab("run", "--", sys.executable, JOBS / "http_calls.py", 1)
    report = trimtab_json("report", "last")
    assert "127.0.0.1" in findings()["network_wait"]["text"]
    assert report["time"]["network"] > 2.5
    assert "waiting for the network" in trimtab("report", "last").stdout
    assert "--profile" in refusal("export", "last", "--format", "speedscope")
