"""Which changes a first run suggests, and what they come to."""

import shlex

import pytest

from trimtab.control.advice import Next
from trimtab.experiments.spec import filled, literal
from trimtab.experiments.tuning.candidates import FirstRun, found_changes, user_changes
from trimtab.experiments.tuning.changes import start_of

PLAIN = FirstRun(
    ["./app"], {}, Next(), frozenset(), frozenset(), 1, {}, cpus=16, cores=8, quota=None, huge_pages=True,
    glibc=(2, 36),
)  # fmt: skip


def lines(command="./app", libraries="", installed=(), **facts):
    """Each change's line, with a star before the name of one that needs --allow threads."""
    first = PLAIN._replace(argv=shlex.split(command), libraries=frozenset(libraries.split()), **facts)
    changes = found_changes(first, {}, lambda name: f"lib{name}.so" if name in installed else None)
    return {
        ("*" if change.threads else "") + change.name: start_of(
            [change], first.argv, {}, first.environment
        ).line()
        for change in changes
    }


def test_a_plain_program_gets_only_the_allocators_that_its_machine_has():
    assert list(lines(installed=["jemalloc"])) == [
        "malloc-keeps-huge-pages",
        "jemalloc",
        "huge-pages",
        "malloc-keeps",
    ]
    assert list(lines(glibc=(2, 28))) == list(lines(huge_pages=False)) == ["malloc-keeps"]
    assert "MALLOC_MMAP_MAX_=0" in lines(glibc=(2, 17))["malloc-keeps"]
    assert lines(libraries="libjemalloc.so.2") == {}


def test_the_users_own_lists_are_added_to():
    own = {"LD_PRELOAD": "mine.so", "GLIBC_TUNABLES": "glibc.rtld.nns=8:glibc.malloc.mmap_max=9"}
    found = lines(installed=["tcmalloc_minimal"], environment=own)
    assert found["tcmalloc"] == "LD_PRELOAD=mine.so:libtcmalloc_minimal.so ./app"
    assert found["malloc-keeps"].startswith("GLIBC_TUNABLES=glibc.rtld.nns=8:glibc.malloc.mmap_max=0:")


def test_pools_are_sized_to_each_workers_share_and_to_a_quota():
    found = lines(libraries="libopenblas.so.0", workers=4, kinds=frozenset({"oversubscribed"}))
    assert list(found)[:3] == ["*threads=4", "*threads=2", "openblas-sleeps"]
    assert found["*threads=4"] == "OPENBLAS_NUM_THREADS=4 ./app"
    assert next(iter(lines(libraries="libgomp.so.1", quota=2.5))) == "*threads=3"


def test_several_processes_are_unbound_but_never_bound_to_the_same_places():
    found = lines("env OMP_PROC_BIND=true ./app", "libgomp.so.1", workers=2)
    assert found["unbind"] == "env -u OMP_PROC_BIND ./app"
    assert "bind-spread" not in found
    assert "bind-spread" in lines(libraries="libgomp.so.1")


def test_advice_with_thread_counts_is_marked_and_also_tried_without_them():
    found = lines(advice=Next({"OMP_NUM_THREADS": "2", "OMP_WAIT_POLICY": "passive"}))
    assert found["*advice"] == "OMP_NUM_THREADS=2 OMP_WAIT_POLICY=passive ./app"
    assert found["advice-without-threads"] == "OMP_WAIT_POLICY=passive ./app"


@pytest.mark.parametrize(
    ("command", "environment", "name", "line"),
    [
        ("mpirun -np 16 --bind-to core ./app -n 3", {}, "*ranks=8,threads=2",
         "OMP_NUM_THREADS=2 mpirun -n 8 --bind-to none ./app -n 3"),
        ("srun --ntasks=8 -c1 ./app", {"SLURM_JOB_CPUS_PER_NODE": "16(x2),8"}, "*ranks=10,threads=4",
         "OMP_NUM_THREADS=4 srun -n 10 -c 4 ./app"),
        ("mpirun --hostfile hosts -np 64 ./app", {}, "*ranks=32,threads=2",
         "OMP_NUM_THREADS=2 mpirun -n 32 --bind-to none --hostfile hosts ./app"),
        ("mpirun -np 1 ./app", {}, "bind-ranks-to-none", "mpirun --bind-to none -np 1 ./app"),
        ("mpirun -np 32 ./app", {}, "yield-when-idle", "OMPI_MCA_mpi_yield_when_idle=1 mpirun -np 32 ./app"),
    ],
)  # fmt: skip
def test_ranks_and_threads(command, environment, name, line):
    assert lines(command, "libgomp.so.1 libopen-pal.so.40", environment=environment)[name] == line


def test_a_users_factor_fills_only_its_own_braces():
    argv, levels = ["awk", "{print}", "n={n}"], {"n": "1"}
    changes = list(user_changes({"n": ["1", "a b"], "MODE": ["x"]}, levels))
    assert start_of(changes, argv, levels, {}).line() == "MODE=x awk '{print}' 'n=a b'"


@pytest.mark.parametrize("text", ["{a}", "{{a}}", "${HOME}", "{1}", "{ {x}}{", "{a}{b}}"])
def test_any_braces_survive_as_an_experiments_command(text):
    assert filled(literal(text), {}) == text
