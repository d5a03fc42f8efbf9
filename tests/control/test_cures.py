"""Each slow job is started again as `next` says. Its finding must be gone, and it must be no slower."""

import os
import subprocess
import time

import pytest
from support import CPUS, MPIRUN, build, need, need_two_cpus, python, trimtab, trimtab_json

FORKS = """
import ctypes, os
ctypes.CDLL("libgomp.so.1")
child = os.fork()
total = sum(i * i % 7 for i in range(20_000_000))
if child:
    os.wait()
    print(total)
"""
POOL = """
import multiprocessing, numpy as np
def work(seed):
    x = np.random.default_rng(seed).random((700, 700))
    return sum((x @ x[0])[0] for _ in range(2500))
print(round(sum(multiprocessing.Pool(4).map(work, range(4), 1))))
"""


# Runs its arguments beside two streams of children, each of which lives for some milliseconds.
SPAWNS = """
stream() { while :; do awk 'BEGIN { while (i < 200000) i++ }'; done; }
stream & first=$!
stream & second=$!
"$@"
kill $first $second
"""


def sums(steps):
    return [build("sums.c", "-fopenmp"), steps]


# The kinds that it may be found as, its variables, and its command. Each must outlast trimtab's loading
# by a second or more, also on a fast machine.
JOBS = {
    "a full BLAS pool in each worker": (
        {"blas_too_large", "spinning", "oversubscribed"},
        {},
        lambda: python(POOL),
    ),
    "workers forked after OpenMP bound their parent": (
        {"stacked"},
        {"OMP_PROC_BIND": "true"},
        lambda: python(FORKS),
    ),
    "taskset": ({"stacked"}, {"OMP_NUM_THREADS": "2"}, lambda: ["taskset", "-c", CPUS[0], *sums(250)]),
    "one place": (
        {"stacked"},
        {"OMP_NUM_THREADS": "2"},
        lambda: ["env", f"OMP_PLACES={{{CPUS[0]}}}", *sums(250)],
    ),
    "one rank, bound to one core": (
        {"narrow_ranks"},
        {},
        lambda: [*MPIRUN, "--bind-to", "hwthread", "-np", 1, *sums(300)],
    ),
}


def observed(argv, environment):
    done = trimtab("run", "--observe", "--", *argv, env=environment)
    return done, trimtab_json("report", "last")


def bare_seconds(argv, environment):
    begun = time.perf_counter()
    subprocess.run(argv, env=environment, capture_output=True, check=True)
    return time.perf_counter() - begun


def test_a_mask_is_named_though_a_neighbour_holds_the_other_cpu():
    need_two_cpus()
    need("gcc")
    given, places = (
        ["--cpus", f"{CPUS[0]},{CPUS[1]}"],
        {"OMP_NUM_THREADS": "2", "OMP_PLACES": f"{{{CPUS[0]}}}"},
    )
    with subprocess.Popen(["taskset", "-c", str(CPUS[1]), "sh", "-c", "while :; do :; done"]) as neighbour:
        try:
            done = trimtab("run", *given, "--", *sums(600), env=os.environ | places)
        finally:
            neighbour.kill()
    report = trimtab_json("report", "last")
    assert report["findings"][0]["kind"] == "confined", done.stderr
    assert f"The mask came from OMP_PLACES={{{CPUS[0]}}}." in done.stderr
    assert report["next"]["set"]["OMP_PROC_BIND"] == "spread"


def test_its_own_brief_children_are_not_other_programs():
    need_two_cpus()
    need("gcc")
    slow, report = observed(["sh", "-c", SPAWNS, "sh", *sums(250)], os.environ | {"OMP_NUM_THREADS": "2"})
    assert report["findings"][0]["kind"] in {"spinning", "oversubscribed"}, slow.stderr
    assert "ther programs" not in slow.stderr


@pytest.mark.parametrize(("kinds", "variables", "command"), JOBS.values(), ids=JOBS)
def test_the_advice_cures_it(kinds, variables, command):
    need_two_cpus()
    need("gcc", "mpirun")
    environment = os.environ | variables
    slow, before = observed(command(), environment)
    assert before["findings"][0]["kind"] in kinds, slow.stderr

    advice = before["next"]
    changed = {name: value for name, value in environment.items() if name not in advice["unset"]} | advice[
        "set"
    ]
    cured, after = observed(advice["argv"], changed)
    assert not kinds & {finding["kind"] for finding in after["findings"]}, slow.stderr + cured.stderr
    assert cured.stdout == slow.stdout
    # The cured job fills both CPUs, so it alone would pay for trimtab's start. The clock is also noisy.
    assert min(bare_seconds(advice["argv"], changed) for _ in range(2)) <= 1.2 * before["wall_seconds"]
