"""The terminal view, `set --ranks` and the Python client, on real running jobs."""

import asyncio
import contextlib
import os
import subprocess
import sys
import time
from itertools import islice
from pathlib import Path

import psutil
import pytest
from support import (
    CPUS,
    EXAMPLES,
    TRIMTAB,
    build,
    need,
    need_two_cpus,
    python,
    refusal,
    trimtab,
    trimtab_json,
    until,
)

from trimtab.clients import UserError, connect, open_run
from trimtab.clients.remote import find_job
from trimtab.clients.view.app import View
from trimtab.clients.view.widgets import map_lines
from trimtab.core import paths
from trimtab.core.messages import SnapshotRequest
from trimtab.daemon.transport import unix

NASTY = "=[b]x[/] \x1b[2J<i>"
RANK = """
import os, time
from trimtab import probe
size, seen = probe.knob("size", default=4, low=1, high=9, tune=False), probe.sensor("seen")
while not os.path.exists("stop"):
    seen.set(size.value)
    with probe.region("[red]nap"):
        time.sleep(0.01)
    probe.progress()
"""


def screen(view):
    return "\n".join(strip.text for strip in view.screen._compositor.render_strips())


class Person:
    def __init__(self, pilot):
        self.press, self._view = pilot.press, pilot.app

    async def sees(self, *texts):
        deadline = time.monotonic() + 20
        while not all(text in screen(self._view) for text in texts):
            assert time.monotonic() < deadline, f"no {texts} in\n{screen(self._view)}"
            await asyncio.sleep(0.1)
        return screen(self._view)

    async def answers(self, key, text):
        await self.press(key)
        self._view.query_one("Input").value = text
        await self.press("enter")


@contextlib.asynccontextmanager
async def attached(job=None):
    async with View(job and find_job(job)).run_test(size=(80, 24)) as pilot:
        yield Person(pilot)


def start_ranks(spawn, command):
    """Three processes that call themselves ranks, as an MPI launcher would have them."""
    script = 'for rank in 0 1 2; do PMI_RANK=$rank "$@" & done; wait'
    job = spawn(
        [TRIMTAB, "run", "--allow", "shrink", "sh", "-c", script, "sh", *command], stderr=subprocess.PIPE
    )
    until(
        lambda: (
            connect().jobs()
            and len(connect().sensors("last", name=["progress", "omp_team"], rank=range(3))) == 3
        )
    )
    return job


def by_rank(name):
    values = next(
        connect().subscribe(connect().sensors("last", name=name, rank=range(3), scope="[pv]*"), 0.2)
    )
    return [value for _, value in sorted((sensor.rank, value) for sensor, value in values.items())]


def test_advice_is_accepted_and_its_effect_shows(spawn):
    need_two_cpus()
    bound = ["env", f"OMP_PLACES={{{CPUS[0]}}}", "OMP_PROC_BIND=true", "OMP_NUM_THREADS=2"]
    spawn([TRIMTAB, "run", "--observe", *bound, build(EXAMPLES / "stencil.c", "-fopenmp"), 200, 10**9])
    until(lambda: connect().jobs())

    async def use():
        async with attached() as person:
            await person.sees("1 job", "!stacked")
            await person.press("enter")
            await person.sees("Press a to repair", f"{CPUS[1]}[idle]", "rules advise")
            await asyncio.sleep(1)
            await person.press("a")
            text = await person.sees("Moved", "Change at", "progress")
            assert float(text.partition("steps/s (")[2].partition("×")[0].replace(",", "")) > 1.5
            await person.press("enter")
            await person.sees("stencil.c:12")
            await person.press("end", "enter")
            await person.sees("Mean", "Calls")
            await person.press("escape", "escape", "u")
            await person.sees("undid rules", f"{CPUS[1]}[idle]")
            await person.answers("t", "0")
            await person.sees("Refused: threads takes a number")
            await person.press("r", "question_mark")
            await person.sees("rules act", "leave a note")

    asyncio.run(use())


@pytest.mark.sharing
def test_two_people_see_each_others_notes_and_the_later_setting_wins(spawn):
    need_two_cpus()
    job = start_ranks(spawn, python(RANK))

    async def use():
        async with attached("last") as person:
            await person.sees("rank 0", "rank 2", "units/s")
            trimtab("set", "last", f"note={NASTY}")
            await person.sees("=[b]x[/] \\x1b[2J<i>")
            await person.answers("n", "mine")
            await person.answers("k", "size=7")
            await person.sees("Set size to 7")
            trimtab("set", "last", "size=2")
            await person.sees("Set size to 2", "because a person set")
            while "> rank 1" not in " ".join(screen(person._view).split()):
                await person.press("down")
            await person.press("enter")
            await person.sees("› rank 1", "[red]nap")
            await person.answers("p", str(CPUS[1]))
            await person.sees(f"of rank 1 to CPU {CPUS[1]}")
            Path("stop").touch()
            await person.sees("The job has ended")

    asyncio.run(use())
    assert "\x1b" not in job.communicate(timeout=20)[1]
    assert list(open_run().marks["text"]) == [NASTY, "mine"]


def test_the_real_terminal_without_colour_and_across_a_restart(spawn):
    need("tmux")
    aggregator = spawn([TRIMTAB, "aggregator", "--metrics", "off"])
    spawn([TRIMTAB, "agent"])
    until(lambda: unix.answers(paths.runtime_folder() / paths.AGENT_DOOR))
    start_ranks(spawn, python(RANK))
    tmux = ["tmux", "-u", "-f", "/dev/null", "-S", Path(os.environ["XDG_RUNTIME_DIR"], "tmux")]
    spawn([*tmux, "-D"])
    until(tmux[-1].exists)
    shell = f"NO_COLOR=1 {TRIMTAB} attach last; echo left with $?; sleep 99"
    subprocess.run([*tmux, "new-session", "-d", "-x80", "-y24", shell], check=True)

    def sees(text):
        until(lambda: text in subprocess.check_output([*tmux, "capture-pane", "-p"], text=True), 30)

    sees("rank 2")
    aggregator.kill()
    trimtab("set", "last", "note=while it was away")
    sees("while it was away")
    spawn([TRIMTAB, "aggregator", "--metrics", "off"])
    subprocess.run([*tmux, "send-keys", "n"], check=True)
    sees("Note for")
    subprocess.run([*tmux, "send-keys", "back", "Enter"], check=True)
    sees("s: back")
    subprocess.run([*tmux, "send-keys", "q"], check=True)
    sees("left with 0")
    assert "needs a terminal" in refusal("attach")


@pytest.mark.sharing
def test_each_rank_has_its_own_knob_and_pinning(spawn):
    need_two_cpus()
    job, cluster = start_ranks(spawn, python(RANK)), connect()
    ranks = {
        int(p.environ()["PMI_RANK"]): p for p in job.children(recursive=True) if "PMI_RANK" in p.environ()
    }
    trimtab("set", "last", "size=6")
    assert (
        "6, but 2 in ranks 0-1" in trimtab("set", "last", "--ranks", "0-1", "size=2", f"pin={CPUS[1]}").stdout
    )
    cluster.actuators("last", name="size", rank=1)[0].set(9)
    assert by_rank("seen") == [2, 9, 6]
    assert [ranks[rank].cpu_affinity() for rank in range(3)] == [CPUS[1:], CPUS[1:], CPUS]
    trimtab("undo", "last", "--ranks", 0)
    assert by_rank("seen") == [4, 9, 6]
    assert [ranks[rank].cpu_affinity() for rank in range(3)] == [CPUS, CPUS[1:], CPUS]
    assert "no rank 7; it has ranks 0-2" in refusal("set", "last", "--ranks", "2,7", "size=1")
    assert "whole job" in refusal("set", "last", "--ranks", 2, "interval=1")
    with pytest.raises(UserError, match="did you mean 'rank'"):
        cluster.sensors(rnak=1)
    cluster.undo("last")
    assert (by_rank("seen"), ranks[1].cpu_affinity()) == ([4, 4, 4], CPUS)


def test_one_ranks_threads_and_spin(spawn):
    need_two_cpus()
    start_ranks(spawn, ["env", "OMP_NUM_THREADS=2", build(EXAMPLES / "stencil.c", "-fopenmp"), 200, 10**9])
    cluster = connect()
    cluster.undo("last")
    assert cluster.set("last", ranks=[0], threads=1).endswith("1 thread in rank 0.")
    assert "in ranks 0,2" in cluster.set("last", ranks=[2], threads=1)
    assert "spin-waiting in rank 1" in cluster.set("last", ranks=[1], spin=False)
    Path("stop").touch()
    psutil.Process(cluster.jobs()[0]["pid"]).kill()
    until(lambda: trimtab_json("runs"))
    with open_run() as run:
        mine = run.actions[run.actions["by"] == "user"]
        assert [[task[:5] for task in tasks] for tasks in mine["tasks"]] == [
            ["rank0"],
            ["rank0", "rank2"],
            ["rank1"],
        ]


def test_the_example_controller_steers_and_a_deaf_client_costs_nothing(stacked, spawn):
    stacked.run("--observe")
    live = until(lambda: connect().jobs() and find_job("last"))
    with contextlib.closing(unix.UnixClient(live.address)) as deaf:
        for _ in range(3000):
            deaf.send(SnapshotRequest(live.job.key, sensors=["threads"], tasks=True))
        controller = spawn([sys.executable, EXAMPLES / "controller.py"], stdout=subprocess.PIPE)
        stacked.wait_for_repair()
    values = next(islice(connect().subscribe(connect().sensors("last", name="cpu"), 0.3), 1, None))
    assert min(values.values()) > 0.4
    stacked.stop()
    assert "Pinned 2 threads" in controller.communicate(timeout=20)[0]
    with open_run() as run:
        frame = run.samples("thread")
        assert frame["task"].nunique() == 2
        assert frame["wait"].max() > 0.3
        assert list(run.samples(metrics=["job_cpu", "cgroup_cpu"])) == [
            "time",
            "task",
            "job_cpu",
            "cgroup_cpu",
        ]


def test_a_wide_nodes_map_counts_threads():
    lines = map_lines([(cpu, ["t"] * (cpu % 3)) for cpu in range(128)], 80)
    assert [line.text[:18] for line in lines] == [
        "CPU 0     ·12·12·1",
        "CPU 56    2·12·12·",
        "CPU 112   12·12·12",
    ]


def test_completion_in_bash():
    need("bash")
    trimtab("run", "true")
    script = f"""eval "$({TRIMTAB} completion bash)"
    for line in "trimtab att" "trimtab report " "trimtab set last pin=sp"; do
        read -ra COMP_WORDS <<< "$line"; COMP_CWORD=$(tr -cd ' ' <<< "$line" | wc -c); COMPREPLY=()
        _trimtab_completion {TRIMTAB}; echo "${{COMPREPLY[*]}}"
    done"""
    done = subprocess.run(["bash", "-c", script], capture_output=True, text=True)
    assert done.stdout.splitlines() == ["attach", f"last {trimtab_json('runs')[0]['id']}", "pin=spread"]
