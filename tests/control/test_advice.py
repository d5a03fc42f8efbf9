"""From a finding's cause to `next`."""

import os
import shlex
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from runs import MadeUp, crowded, held, tried

from trimtab.control.advice import Next
from trimtab.control.cures.catalogue import CURES
from trimtab.control.detectors.base import finding
from trimtab.control.pools import known_pools
from trimtab.core.records import Region, Task
from trimtab.sensors.labels import parse_pid_environ

OPEN_MPI = {"OMPI_COMM_WORLD_RANK": "0"}
NUMPY = ["libscipy_openblas64_-1a2b.so"]


@pytest.fixture(autouse=True)
def fresh_table():
    known_pools.cache_clear()
    yield
    known_pools.cache_clear()


def region(library, team=2):
    return Region("r", "p1", "openmp", "r", 100, 15.0, 1, 0, 1, 1, team=team, library=f"/lib/{library}")


@pytest.mark.parametrize(
    ("loaded", "variables"),
    [
        (NUMPY, ["OPENBLAS_NUM_THREADS"]),
        (["libR.so", "libgomp.so.1", "libopenblasp-r0.3.21.so"], ["OPENBLAS_NUM_THREADS"]),
        (["libmkl_intel_thread.so.2", "libomp.so"], ["MKL_NUM_THREADS"]),
        (["libblis.so.4"], ["BLIS_NUM_THREADS"]),
        ([*NUMPY, "_polars_runtime.so"], ["POLARS_MAX_THREADS"]),
        ([*NUMPY, "omppool.so"], ["NUMBA_NUM_THREADS"]),
        ([*NUMPY, "libjax_common.so"], ["PJRT_NPROC"]),
        (["libtensorflow_framework.so.2"], ["TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"]),
        (["go-runtime"], ["GOMAXPROCS"]),
    ],
)
def test_each_pool_gets_its_own_switch(loaded, variables):
    assert MadeUp(crowded(), loaded=loaded).next.set == dict.fromkeys(variables, "1")


def test_every_variable_in_the_table_is_recorded():
    names = {name for pool in known_pools() for name in pool.variables}
    assert parse_pid_environ(b"\0".join(f"{name}=1".encode() for name in names)).keys() == names


def test_the_pool_at_work_is_chosen_among_those_loaded():
    loaded = [*NUMPY, "libtorch_cpu.so", "onnxruntime_pybind11_state.so"]
    assert MadeUp(crowded(), region("libtorch_cpu.so"), loaded=loaded).next.set == {"OMP_NUM_THREADS": "1"}
    assert MadeUp(crowded(in_blas=2), loaded=loaded).next.set == {"OPENBLAS_NUM_THREADS": "1"}


def test_a_pool_with_no_variable_or_one_that_ignored_it_is_changed_by_hand():
    onnx = MadeUp(crowded("oversubscribed"), loaded=[*NUMPY, "onnxruntime_pybind11_state.so"]).next
    assert (onnx.set, "intra_op_num_threads=1" in onnx.by_hand[0]) == ({}, True)
    boost = MadeUp(crowded(), region("lib_lightgbm.so"), env={"OMP_NUM_THREADS": "1"}).next
    assert (boost.set, "n_jobs=1" in boost.by_hand[0]) == ({}, True)


def test_a_few_too_many_workers_of_one_thread_do_no_harm():
    assert MadeUp(crowded("oversubscribed", workers=4, team=1, asked=4), name="python3").advised == []


@pytest.mark.parametrize(("name", "words"), [("python3", "n_jobs=2"), ("make", "-j2"), ("app", "at most 2")])
def test_too_many_workers_of_one_thread(name, words):
    run = MadeUp(crowded("oversubscribed", workers=8, team=1, asked=8), name=name, loaded=NUMPY)
    assert (run.next.set, words in run.next.by_hand[0]) == ({}, True)


def test_workers_that_fit_are_not_told_to_be_fewer():
    run = MadeUp(crowded(workers=2, team=1, asked=2.9), name="python3", loaded=NUMPY)
    assert run.next.by_hand == []


@pytest.mark.parametrize("jobs", ["-j", "-j 16", "-j16", "--jobs=16"])
def test_make_is_given_as_many_jobs_as_cpus(jobs):
    run = MadeUp(crowded("oversubscribed", workers=16, team=1, asked=16), argv=f"make {jobs} all".split())
    assert run.advised == ["make -j2 all"]


def test_too_many_ranks_yield():
    run = MadeUp(crowded("oversubscribed", workers=4, ranks=4, team=1), env=OPEN_MPI)
    assert (run.next.set, "2 ranks" in run.next.by_hand[0]) == ({"OMPI_MCA_mpi_yield_when_idle": "1"}, True)


def test_a_setting_that_was_a_loss_is_never_advised():
    beside = crowded(workers=1, asked=2, foreign=1, in_openmp=1)
    assert MadeUp(beside).next.set == {"OMP_WAIT_POLICY": "passive"}
    assert MadeUp(beside, tried("spin", 0.4, 0.6)).next.set == {}
    assert MadeUp(beside, loaded=["libmkl_intel_thread.so.2"]).next.set == {}
    assert MadeUp(crowded(), tried("blas", 0.4, 0.6), loaded=NUMPY).advised == []
    assert MadeUp(crowded("stacked"), tried("pin", 0.4, 0.6, "stacked"), env=OPEN_MPI).advised == []


def test_a_quota_is_the_cause_of_the_spin():
    under = {"workers": 1, "asked": 2, "quota": 1}
    run = MadeUp(crowded(**under), crowded("throttled", **under), region("lib_lightgbm.so"))
    assert ([f.kind for f in run.diagnosis.causes], run.next.set) == (["throttled"], {"OMP_NUM_THREADS": "1"})


STACKED = {"workers": 2, "ranks": 2, "team": 1, "asked": 2, "reach": 1}
ONE_TEAM = {"workers": 1, "ranks": 1, "team": 2, "in_openmp": 1}
MASKS = {
    "taskset": ("taskset -c 0 app", {}, {}, "app"),
    "numactl": ("numactl -C 0 --localalloc app -C 3", {}, {}, "numactl --localalloc app -C 3"),
    "numactl alone": ("nice numactl --physcpubind=0 app", {}, {}, "nice app"),
    "ranks under taskset": (
        "taskset 1 mpirun --mca a b --bind-to none -np 2 app --bind-to x", OPEN_MPI, {},
        "mpirun --bind-to core --mca a b -np 2 app --bind-to x",
    ),
    "more ranks than cores": ("mpirun --cpu-set 0 app", OPEN_MPI, {"cores": 1}, "mpirun --bind-to none app"),
    "teams in ranks": (
        "mpirun app", OPEN_MPI, {"team": 2, "cores": 4}, "mpirun --map-by slot:PE=2 --bind-to core app"
    ),
    "a second job": ("mpirun app", OPEN_MPI, {"workers": 1, "strangers": 1}, "mpirun --bind-to none app"),
    "srun": (
        "srun -n2 --cpu-bind=map_cpu:0,0 app", {"SLURM_STEP_ID": "0"}, {}, "srun --cpu-bind=cores -n2 app"
    ),
    "a fork": ("app", {"OMP_PROC_BIND": "true"}, {}, "env -u OMP_PROC_BIND app"),
    "a fork under env": (
        "env A=1 OMP_PROC_BIND=true app", {"OMP_PROC_BIND": "true"}, {}, "env -u OMP_PROC_BIND env A=1 app"
    ),
    "places": (
        "env OMP_PLACES={0} app", {"OMP_PLACES": "{0}"}, ONE_TEAM, "OMP_PLACES=cores OMP_PROC_BIND=spread app"
    ),
    "places on one core": (
        "app", {"OMP_PLACES": "{0}"}, ONE_TEAM | {"cores": 1}, "OMP_PLACES=threads OMP_PROC_BIND=spread app"
    ),
}  # fmt: skip


@pytest.mark.parametrize(("command", "env", "evidence", "line"), MASKS.values(), ids=MASKS)
def test_a_mask_is_lifted_where_it_was_set(command, env, evidence, line):
    assert MadeUp(crowded("stacked", **STACKED | evidence), env=env, argv=command.split()).advised == [line]


def test_an_unbound_rank_keeps_its_thread_count():
    beside = crowded("stacked", **STACKED | {"workers": 1, "strangers": 1})
    run = MadeUp(beside, env=OPEN_MPI, argv=["mpirun", "app"], loaded=["libgomp.so.1"])
    assert run.advised == ["OMP_NUM_THREADS=1 mpirun --bind-to none app"]


def test_a_rank_that_was_bound_to_one_core_and_so_started_one_thread():
    rank = Task("p2", 2, None, "app", 0, environment=OPEN_MPI), Task("t2", 2, 2, "app", allowed_cpus="0")
    regions = Region("r", "p2", "openmp", "r", 100, 15.0, 1, 0, 1, 1, team=1)
    assert MadeUp(*rank, regions, argv=["mpirun", "app"]).advised == ["mpirun --bind-to none app"]
    assert MadeUp(*rank, regions, cpus=[0]).kinds == []


def test_a_step_that_lost_its_cpus_gets_one_answer():
    env = {"SLURM_STEP_ID": "0", "SLURM_JOB_CPUS_PER_NODE": "2(x3)", "OMP_NUM_THREADS": "2"}
    found = (crowded(kind, workers=1, asked=2, reach=1) for kind in ("spinning", "oversubscribed"))
    assert MadeUp(*found, env=env, cpus=[0]).advised == ["start it with srun --cpus-per-task=2"]


def test_a_variable_that_the_jobs_script_sets_is_named():
    run = MadeUp(crowded(), loaded=NUMPY, argv=["sh", "-c", "export OPENBLAS_NUM_THREADS=8; app"])
    assert "sets OPENBLAS_NUM_THREADS; change that to 1" in run.next.by_hand[0]


def test_a_rule_files_own_advice_stands():
    assert MadeUp(held("stacked", advice="ask the help desk")).advised == ["ask the help desk"]


VALUES = st.sampled_from(["1", "2", "true", "passive", "cores", "spread", ""])
NAMES = ["OMP_NUM_THREADS", "OMP_PLACES", "OMP_PROC_BIND", "OMP_WAIT_POLICY", "MKL_NUM_THREADS", *OPEN_MPI]
EVIDENCE = st.fixed_dictionaries(
    {name: st.integers(0, 4) for name in ("ranks", "foreign", "quota", "strangers", "in_openmp", "asked")}
    | {name: st.integers(1, 4) for name in ("workers", "team", "room", "cores", "reach")}
)


@given(
    st.dictionaries(st.sampled_from(sorted(CURES)), EVIDENCE, max_size=4),
    st.dictionaries(st.sampled_from(NAMES), VALUES),
    st.lists(
        st.sampled_from(["env", "taskset", "numactl", "mpirun", "-x", "-C", "OMP_PLACES=0", "0"]), max_size=5
    ),
)
def test_advice_is_never_what_is_set_and_never_conflicts(found, env, front):
    records = [held(kind, **evidence) for kind, evidence in found.items()]
    run = MadeUp(*records, env=env, argv=[*front, "app", "x"], loaded=["libgomp.so.1"], probe="off")
    assert run.diagnosis.failures == []
    assert not run.next.set.items() & env.items()
    assert set(run.next.unset) <= env.keys() - run.next.set.keys()
    assert not (run.next.set.get("OMP_NUM_THREADS") == "1" and "OMP_WAIT_POLICY" in run.next.set)
    assert run.next.argv[-1] == "x"


def test_the_line_can_be_pasted_and_users_text_stays_text():
    advice = Next({"A": "$(touch x) y"}, ["B"], ["sh", "-c", 'echo "$A|$B|$0"', "it's"])
    for line in (advice.line(), f"{advice.line(command=False)}; {shlex.join(advice.argv)}"):
        said = subprocess.check_output(line, shell=True, text=True, env=os.environ | {"B": "b"})
        assert said == "$(touch x) y||it's\n"
    assert MadeUp(finding("made_up", "So.", 10, settings={"A;touch x;B": "1"})).next.set == {}


def write_own(text):
    path = Path(os.environ["XDG_CONFIG_HOME"], "trimtab/pools.toml")
    path.parent.mkdir(parents=True)
    path.write_bytes(text)


def test_the_table_can_be_extended():
    write_own(b'\xef\xbb\xbf[Mine]\r\nlibraries = ["libmine*"]\r\nvariables = ["MY_THREADS"]\r\n')
    assert MadeUp(crowded(), loaded=["libmine.so", *NUMPY]).next.set == {"MY_THREADS": "1"}


@pytest.mark.parametrize("text", [b"[Mine]\nlibrary = 3", b"[", b"\xff\xfe[\0", b"a = 1"])
def test_a_faulty_table_is_named_and_costs_only_the_advice(text):
    write_own(text)
    run = MadeUp(crowded(), loaded=NUMPY)
    assert (run.kinds, run.advised, "pools.toml is not a table" in run.text) == (["spinning"], [], True)
