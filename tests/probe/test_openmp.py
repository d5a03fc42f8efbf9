import os
import random
import time
from pathlib import Path

import numpy as np
import pytest
from sklearn.cluster import KMeans
from support import build, python, until

from trimtab.probe.page import SLOTS, Kind

COMPILERS = pytest.mark.parametrize("compiler", ["gcc", "clang"])
LIBRARY = """
#include <omp.h>
int answer(void) {
    int sum = 0;
#pragma omp parallel for num_threads(2) reduction(+ : sum)
    for (int i = 0; i < 100; i++) {
#pragma omp parallel for reduction(+ : sum)
        for (int j = 0; j < VALUE; j++) sum++;
    }
    return sum;
}
__attribute__((constructor)) static void early(void) { answer(); }
"""


def team():
    return Path("team").read_text() if Path("team").exists() else ""


def limit_all(page, threads):
    slots = np.flatnonzero(page.slots["kind"] == Kind.OPENMP).tolist()
    for slot in slots:
        page.limit_team(slot, threads)
    return len(slots)


def finish(process):
    Path("stop").touch()
    assert (process.communicate(timeout=20)[0], process.returncode) == ("done\n", 0)


@COMPILERS
@pytest.mark.parametrize("seed", ["0", "7"], ids=["observed", "shrunk"])
def test_every_construct(bench, compiler, seed):
    program = build("constructs.c", "-fopenmp", compiler=compiler)
    settings = {"OMP_NUM_THREADS": "4", "OMP_MAX_ACTIVE_LEVELS": "2", "OMP_WAIT_POLICY": "passive"}
    assert bench.run(program, TRIMTAB_SHRINK_AT_RANDOM=seed, **settings) == "right\n"
    (page,) = bench.pages()
    slots = page.slots[page.slots["count"] > 0]
    assert page.header().nested_regions == 80 or seed != "0"
    # LLVM runs a region whose `if` is false without the call that the probe wraps.
    outermost = 20 * (13 if compiler == "gcc" else 12)
    assert (page.header().regions, slots["count"].sum()) == (outermost, outermost + 80)
    assert (slots["min_ns"] * slots["count"] <= slots["total_ns"]).all()
    assert (slots["total_ns"] <= slots["max_ns"] * slots["count"]).all()
    assert (slots["shrunk"].sum() > 0) == (seed != "0")


@COMPILERS
def test_teams_shrink_and_regrow_when_the_lease_runs_out(bench, compiler):
    process, page = bench.start(
        build("teams.c", "-fopenmp", compiler=compiler), OMP_NUM_THREADS="4", OMP_WAIT_POLICY="passive"
    )
    until(lambda: team() == "4")
    page.lease(60)
    for limit, vetted, size in (
        (1, False, "1"),
        (2, False, "4"),
        (2, True, "2"),
        (9, True, "4"),
        (1, True, "1"),
    ):
        count = limit_all(page, limit)
        page.command("vetted", count * vetted)
        until(lambda size=size: team() == size)
    page.lease(0.2)
    until(lambda: team() == "4")
    finish(process)


@pytest.mark.parametrize("mode", ["cached", "threadprivate"])
def test_garbage_in_the_page_changes_no_answer(bench, mode):
    process, page = bench.start(build("brittle.c", "-fopenmp"), mode, "0.7", OMP_WAIT_POLICY="passive")
    chance, words = random.Random(0), page._words
    while process.poll() is None:
        noise = np.frombuffer(chance.randbytes(words.nbytes), "u8")
        words[:] = chance.choice([noise, noise % 3, noise >> 32, 2**64 - 1])
        page.lease(5)
        time.sleep(0.005)
    assert (process.stdout.read(), process.returncode) == ("right\n", 0)


def test_a_full_table(bench):
    regions = '_Pragma("omp parallel num_threads(1)") count++;\n' * (SLOTS + 50)
    source = f"int count;\nint main(void) {{ {regions} return count != {SLOTS + 50}; }}"
    bench.run(build(source, "-fopenmp", "-O0", "-g0"))
    (page,) = bench.pages()
    assert (page.header().regions, page.header().overflowed, page.slots["count"].sum()) == (
        SLOTS + 50,
        1,
        SLOTS,
    )


def test_fork_and_exec_get_pages_of_their_own(bench):
    source = """
#include <sys/wait.h>
#include <unistd.h>
static void regions(int count) {
    while (count--) { _Pragma("omp parallel num_threads(1)") __asm__ volatile(""); } }
int main(int argc, char **argv) {
    int child = 1;
    regions(argc > 1 ? 7 : 2);
    if (argc > 1) return 0;
#pragma omp parallel num_threads(1)
    child = fork();
    if (!child) return regions(5), 0;
    wait(0);
    execl(argv[0], argv[0], "again", (char *)0);
}
"""
    bench.run(build(source, "-fopenmp"))
    assert [page.header().regions for page in bench.pages()] == [3, 5, 7]


def test_libraries_that_come_and_go_and_run_regions_while_they_load(bench):
    for value, compiler in ((1, "gcc"), (2, "gcc")):
        build(
            LIBRARY, "-fopenmp", "-fPIC", "-shared", f"-DVALUE={value}", compiler=compiler, name=f"{value}.so"
        )
    source = """
#include <dlfcn.h>
#include <stdio.h>
int main(int argc, char **argv) {
    dlopen("libgomp.so.1", RTLD_NOW);
    for (int i = 1; i < argc; i++) {
        void *library = dlopen(argv[i], RTLD_LAZY);
        printf("%d ", ((int (*)(void))dlsym(library, "answer"))());
        dlclose(library);
    }
}
"""
    assert bench.run(build(source), "./1.so", "./2.so", "./1.so", OMP_WAIT_POLICY="passive") == "100 200 100 "
    (page,) = bench.pages()
    outer = {
        Path(os.fsdecode(n)).name: s["count"]
        for n, s in zip(page.names, page.slots, strict=True)
        if s["team"]
    }
    assert outer == {"1.so": 4, "2.so": 2}


@pytest.mark.parametrize("order", ["before", "after"])
def test_a_wheels_private_runtime_beside_a_global_one(bench, order):
    other = "ctypes.CDLL('libgomp.so.1', ctypes.RTLD_GLOBAL)"
    code = f"""
import ctypes, numpy
{other * (order == "before")}
from sklearn.cluster import KMeans
{other * (order == "after")}
print(round(KMeans(3, random_state=0).fit(numpy.random.default_rng(0).random((3000, 4))).inertia_, 4))
"""
    inertia = KMeans(3, random_state=0).fit(np.random.default_rng(0).random((3000, 4))).inertia_
    assert bench.run(*python(code), OMP_WAIT_POLICY="passive") == f"{round(inertia, 4)}\n"
    assert bench.pages()[0].header().regions > 0


def test_it_is_silent_and_inert_with_no_agent(bench):
    program = build("constructs.c", "-fopenmp")
    for address in ("", "1:/no/such.sock", "garbage", "1:" + "x" * 500):
        assert bench.run(program, TRIMTAB_PROBE=address) == "right\n"
    assert bench.run("sh", "-c", f"ulimit -f 1; {program}") == "right\n"
    assert bench.pages() == []
