"""A spin shows as a worker that is runnable in its program's pauses. That holds on a busy machine too."""

import os
import time
from pathlib import Path

import numpy
import pytest
import sklearn
from support import CPUS, MPIRUN, SPIN, build, need_two_cpus, python, until

from trimtab.probe.page import Refusal, Spin, Spinner

pytestmark = pytest.mark.sharing
PACKAGES = Path(numpy.__file__).parents[1]
# Its worker waits for 2 ms at each step: between regions, or with an argument at the barriers of one.
PAUSES = """
#include <unistd.h>
int main(int count, char **words) {
    for (;; usleep(2000)) {
#pragma omp parallel num_threads(2)
        do {
#pragma omp master
            if (count > 1) usleep(2000);
#pragma omp barrier
        } while (count > 1);
    }
}
"""
BUSY = 'int main(void) {\n for (;;) {\n#pragma omp parallel num_threads(2)\n__asm__ volatile(""); } }'


def spins(process):
    """Whether its threads were runnable, which they are not while they sleep."""
    tasks, seen = Path(f"/proc/{process.pid}/task"), 0
    for _ in range(20):
        seen += any(
            b") R " in (task / "stat").read_bytes()
            for task in tasks.iterdir()
            if task.name != str(process.pid)
        )
        time.sleep(0.003)
    return seen > 14


def stops_and_comes_back(process, page, waiter):
    until(lambda: page.header().spinners == waiter and spins(process))
    threads = process.num_threads()
    page.lease(60)
    page.command("stop_spin", Spin.STOP)
    until(lambda: page.header().stopped == waiter and not spins(process))
    assert process.num_threads() == threads
    page.lease(0)
    until(lambda: not page.header().stopped and spins(process))


@pytest.mark.parametrize(
    ("arguments", "settings"),
    [
        ([], {}),
        (["one region"], {"OMP_WAIT_POLICY": "active"}),
        ([], {"GOMP_SPINCOUNT": "77M"}),
        ([], {"GOMP_SPINCOUNT": "infinite"}),
    ],
    ids=str,
)
def test_libgomp(bench, arguments, settings):
    need_two_cpus()
    stops_and_comes_back(*bench.start(build(PAUSES, "-fopenmp"), *arguments, **settings), Spinner.OPENMP)


def test_a_team_that_began_on_one_cpu_spins_once_it_has_been_spread(bench):
    need_two_cpus()
    process, page = bench.start("taskset", "-c", CPUS[0], build(PAUSES, "-fopenmp"))
    until(lambda: page.header().spinners and not spins(process))
    for cpu, thread in zip(CPUS, process.threads(), strict=False):
        os.sched_setaffinity(thread.id, {cpu})
    page.lease(60)
    page.command("own_cpus", 1)
    until(lambda: spins(process))
    page.lease(0)
    until(lambda: not spins(process))


def test_a_wheels_libgomp(plain):
    need_two_cpus()
    runtime = next(Path(sklearn.__file__).parents[1].glob("scikit_learn.libs/libgomp*"))
    code = build(PAUSES, "-fopenmp", "-c", name="pauses.o")
    program = build(code, runtime, f"-Wl,-rpath={runtime.parent}")
    stops_and_comes_back(*plain.start(program, OMP_WAIT_POLICY="active"), Spinner.OPENMP)


def test_llvms_runtime(bench):
    need_two_cpus()
    stops_and_comes_back(*bench.start(build(PAUSES, "-fopenmp", compiler="clang")), Spinner.OPENMP)


@pytest.mark.parametrize("build_of", ["wheel", "stripped"])
def test_openblas_in_a_c_program(bench, library, build_of):
    need_two_cpus()
    if build_of == "wheel":
        blas = next(PACKAGES.glob("numpy.libs/libscipy_openblas*"))
    else:
        blas = library("debian-openblas/usr/lib/*/openblas-pthread/libopenblas.so.0")
    process, page = bench.start(build("products.c"), blas, 20000, LD_LIBRARY_PATH=str(blas.parent))
    stops_and_comes_back(process, page, Spinner.OPENBLAS)
    Path("stop").touch()
    assert process.wait(20) == 0


def test_open_mpis_ranks_yield(plain):
    source = """
#include <mpi.h>
#include <stdbool.h>
extern bool opal_progress_yield_when_idle;
int main(void) {
    MPI_Init(0, 0);
    for (int turn = 0; turn < 2; turn++)
        while (opal_progress_yield_when_idle == turn) MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Finalize();
}
"""
    program = build(source, "-fPIC", "-lopen-pal", compiler="mpicc.openmpi")
    process, page = plain.start("mpirun.openmpi", *MPIRUN[1:], "-np", 1, program)
    until(lambda: page.header().spinners == Spinner.MPI)
    page.lease(60)
    page.command("stop_spin", Spin.STOP)
    until(lambda: page.header().stopped == Spinner.MPI)
    page.lease(0)
    assert process.wait(20) == 0


def left_on(bench, *command, **settings):
    """Why the spin stays on, in silence, though the agent asks to stop it."""
    process, page = bench.start("sh", "-c", 'exec "$@" 2> stderr', "sh", *command, **settings)
    page.lease(60)
    page.command("stop_spin", Spin.STOP)
    regions = page.header().regions
    until(lambda: page.header().regions > regions + 5)
    header = page.header()
    assert (header.stopped, header.spinners, Path("stderr").read_text(), process.poll()) == (0, 0, "", None)
    return header.spin_refusal


@pytest.mark.parametrize("settings", [{"OMP_WAIT_POLICY": "active"}, {"KMP_BLOCKTIME": "infinite"}], ids=str)
def test_an_endless_blocktime_is_declined_without_a_warning(plain, settings):
    assert (
        left_on(plain, build(PAUSES, "-fopenmp", compiler="clang"), **settings) == Refusal.ENDLESS_BLOCKTIME
    )


def test_mkl_keeps_its_blocktime(plain, library):
    need_two_cpus()
    command = [build("products.c"), library("mkl/lib/libmkl_rt.so"), 0]
    assert left_on(plain, *command, MKL_DYNAMIC="false", MKL_NUM_THREADS="2") == Refusal.HURTS_MKL


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_threads_that_never_spun_are_not_said_to_be_stopped(plain, compiler):
    assert left_on(plain, build(PAUSES, "-fopenmp", compiler=compiler), OMP_WAIT_POLICY="passive") == 0


def test_a_count_that_cannot_be_told_for_certain_is_left_alone(plain):
    source = "#include <stdlib.h>\n" + PAUSES.replace("for (;;", 'for (unsetenv("GOMP_SPINCOUNT");;')
    assert left_on(plain, build(source, "-fopenmp"), GOMP_SPINCOUNT="123456") == Refusal.COUNT_UNKNOWN


@pytest.fixture
def crowded(plain, spawn):
    """Starts a program with its threads and a busy neighbour on one CPU."""
    need_two_cpus()

    def start(*command, **settings):
        process, page = plain.start(*command, **{"TRIMTAB_REFLEX": "20"} | settings)
        until(lambda: page.header().spinners)
        neighbour = spawn(python(SPIN))
        for tid in (neighbour.pid, *(thread.id for thread in process.threads())):
            os.sched_setaffinity(tid, CPUS[:1])
        return page

    return start


def test_a_reflex_needs_no_agent_and_yields_to_its_veto(crowded):
    page = crowded(build(BUSY, "-fopenmp"))
    until(lambda: page.header().stopped == Spinner.OPENMP)
    assert 0 < page.header().reflex_began < time.monotonic_ns()
    page.command("stop_spin", Spin.KEEP)
    until(lambda: not page.header().stopped and page.header().reflex_until < time.monotonic_ns())
    page.command("stop_spin", Spin.BY_REFLEX)
    until(lambda: page.header().stopped)


def test_openblas_has_a_reflex(crowded):
    blas = next(PACKAGES.glob("numpy.libs/libscipy_openblas*"))
    page = crowded(build("products.c"), blas, 0, LD_LIBRARY_PATH=str(blas.parent))
    until(lambda: page.header().stopped == Spinner.OPENBLAS)


@pytest.mark.parametrize("who", ["run", "agent"])
def test_a_reflex_lapses_with_trimtab(crowded, plain, spawn, who):
    stand_in = spawn(["sleep", "100"])
    address = plain.environment["TRIMTAB_PROBE"].partition(":")[2]
    owner = stand_in.pid if who == "run" else os.getpid()
    page = crowded(build(BUSY, "-fopenmp"), TRIMTAB_PROBE=f"{owner}:{address}")
    page.command("agent", stand_in.pid if who == "agent" else 0)
    until(lambda: page.header().stopped)
    stand_in.kill()
    until(lambda: not page.header().stopped)
    regions = page.header().regions
    until(lambda: page.header().regions > regions + 30)
    assert not page.header().stopped


def test_with_no_threshold_there_is_no_reflex(crowded):
    page = crowded(build(BUSY, "-fopenmp"), TRIMTAB_REFLEX="0")
    regions = page.header().regions
    until(lambda: page.header().regions > regions + 50)
    time.sleep(0.2)
    assert (page.header().reflex_began, page.header().stopped) == (0, 0)
