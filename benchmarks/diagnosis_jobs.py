"""The jobs of the diagnosis corpus. Each is a line for bash, in which RUN stands for `trimtab run --`.

$J is the folder of the programs, $PY a Python with the libraries, and $MKL one whose NumPy uses MKL.
"""

import os
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from harness import CPUS, EXAMPLES
from programs import INSTALLED, install_environment, install_packages

PACKAGES = {"gfortran", "libopenmpi-dev", "r-base-core"}
TOOLS = {"go": "golang-go", "javac": "default-jdk-headless"}
JOBS = Path(__file__).resolve().with_name("jobs")
MPI = "mpirun --allow-run-as-root --mca btl self,vader --mca oob_tcp_if_include lo"
CROWDED = "teams_too_large spinning blas_too_large oversubscribed"


class Job(NamedTuple):
    """One job, and what must be said of it."""

    line: str
    kinds: str = ""
    """Any of these names its cause. A healthy job has none."""
    cure: str = ""
    """A pattern that its advice must match."""
    wrong: str = "fewer CPUs"
    """A pattern that its advice must not match."""
    limit: str = ""
    """'cpu PERCENT' or 'memory BYTES', as a container would set."""
    idle: bool = False
    """Whether it hardly computes, and so can run beside others."""


def hung(line: str, cure: str, kinds: str = "hung", *, idle: bool = True) -> Job:
    """It is ended once trimtab has said that it is hung, or after 20 s."""
    return Job(line, kinds, cure, "fewer CPUs|more threads|NUM_THREADS", idle=idle)


# What to run first, for the jobs whose lines have these words.
BUILDS = {
    **{
        f"./{name}": f"gcc -O2 -g -fopenmp $J/{name}.c -o {name} -lm"
        for name in ("loop", "nested", "hangs", "amdahl")
    },
    "./mpi_loop": "mpicc -O2 -g -fopenmp -DMPI $J/loop.c -o mpi_loop",
    "./ranks": "mpicc -O2 -g $J/ranks.c -o ranks",
    "./temporaries": "gfortran -O2 -g $J/temporaries.f90 -o temporaries",
    "./garbage": "go build -o garbage $J/garbage.go",
    "Nested": "javac -d . $J/Nested.java",
    " data": "$PY $J/small_files.py make data",
    "load_features": "$PY $J/reported.py make_features; sync",
}
EVICT = "$PY $J/small_files.py evict data;"
EVICT_FEATURES = """$PY -c 'import glob, os
for name in glob.glob("features/*"):
    os.posix_fadvise(file := os.open(name, os.O_RDONLY), 0, 0, os.POSIX_FADV_DONTNEED); os.close(file)';"""

SLOW = {
    "a pool of workers on MKL": Job("RUN $MKL $J/pool_blas.py 2 200", CROWDED, "MKL_NUM_THREADS=1"),
    "a pool of workers on OpenBLAS": Job("RUN $PY $J/pool_blas.py 2 120", CROWDED, "OPENBLAS_NUM_THREADS=1"),
    "R's mclapply": Job("RUN Rscript $J/mclapply.R 120", CROWDED, "(OPENBLAS|OMP)_NUM_THREADS=1"),
    "ONNX Runtime in workers": Job(
        "RUN $PY $J/onnx_pool.py 2 0 600", CROWDED, "intra_op_num_threads", "OMP_NUM_THREADS"
    ),
    "LightGBM in a grid search": Job("RUN $PY $J/boost_grid.py lgbm 2 default 100", CROWDED, "n_jobs"),
    "LightGBM under a quota": Job(
        "RUN $PY $J/boost_one.py lgbm 200", f"throttled {CROWDED}", "NUM_THREADS=1|n_jobs", limit="cpu 100"
    ),
    "PyTorch under a quota": Job(
        "RUN $PY $J/torch_train.py 1 100", f"throttled {CROWDED}", "NUM_THREADS=1", limit="cpu 100"
    ),
    "PyTorch in two processes": Job("RUN $PY $J/torch_train.py 2 100", CROWDED, "OMP_NUM_THREADS=1"),
    "PyTorch beside its DataLoader": Job("RUN $PY $J/torch_loader.py 2 70", CROWDED, "OMP_NUM_THREADS=1"),
    "workers forked after a binding": Job(
        "OMP_PROC_BIND=true RUN $PY $J/import_then_pool.py", "stacked", "-u OMP_PROC_BIND", "BIND=spread"
    ),
    "two mpiruns on one core": Job(
        f"{MPI} -np 1 ./mpi_loop 8000 & RUN {MPI} -np 1 ./mpi_loop 8000; wait",
        "stacked",
        "bind-to none",
        "bind-to core",
    ),
    "one rank bound to one core": Job(f"RUN {MPI} -np 1 ./mpi_loop 14000", "narrow_ranks", "bind-to none"),
    "more ranks than CPUs": Job(
        f"OMP_NUM_THREADS=1 RUN {MPI} --host localhost:4 --bind-to none -np 4 ./mpi_loop 400",
        CROWDED,
        "yield",
    ),
    "a team on one CPU": Job(
        "OMP_NUM_THREADS=2 RUN taskset -c $CPU ./loop 15000", "stacked", r"^(?!.*taskset)."
    ),
    "nested teams": Job("OMP_MAX_ACTIVE_LEVELS=2 RUN ./nested 5000", "nested_teams", "ACTIVE_LEVELS=1"),
    "the GIL": Job(f"RUN $PY {EXAMPLES}/gil.py threads", "gil", "processes", "fewer CPUs|more threads"),
    "a leak": Job("RUN $PY $J/leak.py leak", "out_of_memory", "free it", limit="memory 600M", idle=True),
    "a spike past the limit": Job("RUN $PY $J/spike.py", "out_of_memory", "1000M", limit="memory 500M"),
    "a lock held across a fork": hung("RUN $PY $J/hang.py lock", "spawn"),
    "a killed worker": hung("RUN $PY $J/hang.py dead", "dead worker", "child_killed"),
    "a crashed worker": hung("RUN $PY $J/small.py crashed_worker", "crashed", "child_killed"),
    "a full pipe": hung("RUN $PY $J/small.py full_pipe", "pipe"),
    "a queue that is never closed": hung("RUN $PY $J/small.py no_sentinel", "deadlock"),
    "mutexes in opposite orders": hung("RUN ./hangs order", "deadlock"),
    "OpenMP after a fork": hung("RUN ./hangs fork", "fork"),
    "a lost wake-up": hung("RUN ./hangs signal", "deadlock"),
    "a receive with no send": hung(f"RUN {MPI} -np 2 ./ranks receive", "every rank", idle=False),
    "a skipped collective": hung(f"RUN {MPI} -np 2 ./ranks skip", "every rank", idle=False),
    "uneven ranks": Job(f"RUN {MPI} -np 2 ./ranks uneven 8", "straggler imbalance", "work"),
    "a rank that sleeps while the other polls": Job(
        f"RUN {MPI} -np 2 ./ranks late 12", "straggler", "rank 1", "deadlock|every rank"
    ),
    "reading small files": Job(f"{EVICT} RUN $PY $J/small_files.py files data", "many_small_files", "pack"),
    "writing small files": Job("RUN $PY $J/small.py many_outputs", "many_small_files", "pack"),
    "serial HTTP calls": Job("RUN $PY $J/http_calls.py 1", "network_wait", "at once", idle=True),
    "requests awaited one by one": Job(
        "RUN $PY $J/small.py awaited_requests 1", "network_wait", "at once", idle=True
    ),
    "a commit for each row": Job(
        "RUN $PY $J/sqlite_commits.py each rows.db", "frequent_syncs io_wait", "sync"
    ),
    "Fortran's temporaries": Job("RUN ./temporaries", "page_faults", "GLIBC_TUNABLES"),
    "PyTorch's activations": Job("RUN $PY $J/torch_conv.py", "page_faults", "GLIBC_TUNABLES"),
    "NumPy's temporaries": Job("RUN $PY $J/small.py numpy_temporaries", "page_faults", "GLIBC_TUNABLES"),
    "a serial set-up": Job("RUN ./amdahl 4 1", "serial", "parallel"),
    "one lock around the work": Job("RUN ./amdahl 0 4.5 locked", "serial", "lock"),
}

# Written after the rules were, each from the report on GitHub that it names.
REPORTED = "RUN $PY $J/reported.py"
LATER = {
    "polars and fork (pola-rs/polars#8032)": hung(f"{REPORTED} polars_then_fork", "spawn"),
    "join before get (python/cpython#73983)": hung(f"{REPORTED} join_before_get", "pipe"),
    "a task that waits for its own pool (netty/netty#5507)": hung("RUN java Nested", "deadlock"),
    "Go under a quota (golang/go#33803)": Job(
        "RUN ./garbage", f"throttled {CROWDED}", "GOMAXPROCS=1", limit="cpu 100"
    ),
    "summed losses (pytorch/pytorch#1840)": Job(
        f"{REPORTED} summed_losses", "out_of_memory", "free it", limit="memory 1500M"
    ),
    "joblib's threads (freqtrade/freqtrade#12205)": Job(f"{REPORTED} joblib_threads", "gil", "processes"),
    "boosting in workers (scikit-learn/scikit-learn#15078)": Job(
        f"{REPORTED} boosting_in_workers", CROWDED, "OMP_NUM_THREADS=1"
    ),
    "BLAS inside prange (numba/numba#6933)": Job(
        f"{REPORTED} blas_in_prange", f"nested_teams {CROWDED}", "OPENBLAS_NUM_THREADS=1"
    ),
    "many .npy files (ruotianluo/ImageCaptioning.pytorch#22)": Job(
        f"{EVICT_FEATURES} {REPORTED} load_features", "many_small_files", "pack"
    ),
    "concatenating in a loop (DeepTag/cardiac_tagging_motion_estimation#6)": Job(
        f"{REPORTED} concatenate_in_loop", "page_faults", "new ones"
    ),
}

HEALTHY = {
    "an OpenMP loop": Job("RUN ./loop 25000"),
    "one level of teams": Job("OMP_MAX_ACTIVE_LEVELS=1 RUN ./nested 30000"),
    "even ranks": Job(f"RUN {MPI} -np 2 ./ranks even 3"),
    "Python in processes": Job(f"RUN $PY {EXAMPLES}/gil.py processes"),
    "threads that release the GIL": Job("RUN $PY $J/small.py threads_without_gil"),
    "NumPy's products": Job("RUN $PY $J/small.py numpy_products"),
    "a pool with one thread each": Job("OPENBLAS_NUM_THREADS=1 RUN $PY $J/pool_blas.py 2 300"),
    "LightGBM": Job("RUN $PY $J/boost_one.py lgbm 300"),
    "PyTorch": Job("RUN $PY $J/torch_train.py 1 150"),
    "a program with one thread": Job("RUN $PY $J/small.py one_thread"),
    "data that is loaded and then used": Job("RUN $PY $J/small.py loads_then_computes", limit="memory 2G"),
    "one packed file": Job(f"{EVICT} RUN $PY $J/small_files.py packed data"),
    "one transaction": Job("RUN $PY $J/sqlite_commits.py once rows.db"),
    "a pipeline": Job("RUN sh -c 'seq 9000000 | gzip | wc -c'"),
    "many requests at once": Job("RUN $PY $J/small.py awaited_requests 10"),
    "a polite poller": Job("RUN $PY $J/small.py polite_poller", idle=True),
    "sleep": Job("RUN sleep 14", idle=True),
    "input from a pipe": Job("sleep 14 | RUN sh -c 'cat | wc -c'", idle=True),
    **{
        f"a wait for its {how}": Job(f"RUN $PY $J/small.py waits_on_purpose {how}", idle=True)
        for how in ("event", "thread", "pool", "child", "client")
    },
}


def prepare(lines: Iterable[str]) -> None:
    """Installs what the jobs need, sets their variables, and builds their programs in the working folder."""
    install_packages(PACKAGES | {apt for tool, apt in TOOLS.items() if not shutil.which(tool)})
    install_environment("learning")
    install_environment("mkl")
    os.environ.update(
        J=str(JOBS), PY=str(INSTALLED / "learning/bin/python"),
        MKL=str(INSTALLED / "mkl/bin/python"), CPU=str(CPUS[0]),
    )  # fmt: skip
    needed = " ".join(lines)
    builds = [line for word, line in BUILDS.items() if word in needed]
    subprocess.run(["bash", "-ec", "\n".join(builds)], check=True)
