"""`trimtab tune` beside an expert on slow jobs, and beside a random search on jobs with no contention.

Usage: tune.py [expert | gains] [PATTERN]. Every start is timed afresh, in turns with what it is compared to.
"""

import json
import math
import os
import random
import re
import shlex
import statistics
import subprocess
import sys
import time

from diagnosis_jobs import MPI, prepare
from harness import TRIMTAB, limited, result, scratch
from programs import Program, chosen, install_packages

ROUNDS = 3
ONE = "OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 MKL_NUM_THREADS=1"
KEEP = "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=1099511627776"
# Each has its line for bash, the expert's line, and any limit. The sizes are cut to a second or two.
SLOW = {
    "a pool of workers on MKL": ("$MKL $J/pool_blas.py 2 80", f"{ONE} $MKL $J/pool_blas.py 2 80", ""),
    "R's mclapply": ("Rscript $J/mclapply.R 60", f"{ONE} Rscript $J/mclapply.R 60", ""),
    "LightGBM under a quota": (
        "$PY $J/boost_one.py lgbm 60", f"{ONE} $PY $J/boost_one.py lgbm 60", "cpu 100",
    ),
    "PyTorch in two processes": ("$PY $J/torch_train.py 2 30", f"{ONE} $PY $J/torch_train.py 2 30", ""),
    "one rank bound to one core": (
        f"{MPI} -np 1 ./mpi_loop 8000", f"{MPI} --bind-to none -np 1 ./mpi_loop 8000", "",
    ),
    "nested teams": ("OMP_MAX_ACTIVE_LEVELS=2 ./nested 6000", "OMP_MAX_ACTIVE_LEVELS=1 ./nested 6000", ""),
    "Fortran's temporaries": ("./temporaries", f"GLIBC_TUNABLES={KEEP} ./temporaries", ""),
    "PyTorch's activations": ("$PY $J/torch_conv.py", f"GLIBC_TUNABLES={KEEP} $PY $J/torch_conv.py", ""),
}  # fmt: skip
# From the corpus, and chosen before any was tuned.
UNCONTENDED = [
    "tools.xz", "tools.jq", "tools.sqlite", "tools.graphicsmagick", "compilers.clang", "languages.fortran",
    "languages.r", "languages.ruby", "languages.gawk", "science.minimap2", "science.fasttree", "pypi.xgboost",
    "pypi.pandas", "pypi.polars", "pypi.duckdb",
]  # fmt: skip
# What the random search chooses from: one of each row, or none.
SPACE = [
    ["OMP_WAIT_POLICY=passive", "OMP_WAIT_POLICY=active"],
    ["OMP_PROC_BIND=spread"],
    ["OPENBLAS_THREAD_TIMEOUT=4"],
    [f"GLIBC_TUNABLES={text}" for text in (KEEP, "glibc.malloc.hugetlb=1", f"{KEEP}:glibc.malloc.hugetlb=1")],
    [f"LD_PRELOAD=lib{name}" for name in ("jemalloc.so.2", "mimalloc.so.2", "tcmalloc_minimal.so.4")],
]


def shell_seconds(line: str, limit: str) -> float:
    with limited(limit) as entry:
        begun = time.perf_counter()
        subprocess.run(["bash", "-c", f"{entry} {line}"], capture_output=True, check=True)
        return time.perf_counter() - begun


def against_expert(name: str) -> None:
    line, expert, limit = SLOW[name]
    with limited(limit) as entry:
        tune = f"{entry} {shlex.quote(TRIMTAB)} tune --json --allow threads -- env {line}"
        found = json.loads(subprocess.run(["bash", "-c", tune], capture_output=True, check=True).stdout)
    pairs = [[shell_seconds(one, limit) for one in (found["line"], expert)] for _ in range(ROUNDS)]
    changes = ", ".join(change["name"] for change in found["changes"]) or "nothing"
    detail = f"{changes}: {found['speedup']:.2f}× in {found['runs']} runs; the answer was {found['answer']}"
    result(
        f"{name}, tuned / the expert's", statistics.median(own / other for own, other in pairs), 1.05, detail
    )


def seconds_under(program: Program, settings: list[str]) -> float:
    outcome = program.execute(["env", *settings])
    return outcome.seconds if outcome.status == program.status else math.inf


def random_search(program: Program, runs: int) -> list[str]:
    """The fastest of the baseline and of random starts, with one run each. It checks no answer."""
    chance = random.Random(program.name)
    drawn = ([one for row in SPACE if (one := chance.choice([None, *row]))] for _ in range(runs - 1))
    return min([[], *drawn], key=lambda settings: seconds_under(program, settings))


def gains(program: Program) -> tuple[float, float]:
    """Of `tune` with its default options, and of the random search."""
    program.make_inputs()
    # xz, gm and sqlite3 do not overwrite their files.
    fresh = ["sh", "-c", 'rm -f text.xz data.db; exec "$@"', "sh"] if program.name.startswith("tools") else []
    outcome = program.execute([TRIMTAB, "tune", "--json", "--", *fresh])
    if outcome.status:
        sys.exit(f"{program.name} was not tuned: {outcome.stderr[-500:]!r}")
    found = json.loads(outcome.stdout)
    tuned = [f"{name}={value}" for name, value in found["set"].items()]
    starts = [], tuned, random_search(program, found["runs"])
    distinct = dict.fromkeys(map(tuple, starts))
    rounds = [{one: seconds_under(program, list(one)) for one in distinct} for _ in range(ROUNDS)]
    own, drawn = (statistics.median(row[()] / row[tuple(one)] for row in rounds) for one in starts[1:])
    changes = ", ".join(change["name"] for change in found["changes"]) or "nothing"
    claim = f"claimed {found['speedup']:.2f}, {found['low']:.2f} to {found['high']:.2f}"
    print(
        f"{program.name:22} {own:.2f}× ({changes}; {claim}; {found['runs']} runs); random {drawn:.2f}×",
        flush=True,
    )
    return own, drawn


def main() -> None:
    part, pattern = [*sys.argv[1:], "", ""][:2]
    os.environ["PYTHONWARNINGS"] = "ignore"
    with scratch():
        install_packages({"libjemalloc2", "libmimalloc2.0", "libtcmalloc-minimal4"})
        if part != "gains":
            names = [name for name in SLOW if re.search(pattern, name)]
            prepare([SLOW[name][0] for name in names])
            for name in names:
                against_expert(name)
        if part != "expert":
            programs = chosen([name for name in UNCONTENDED if re.search(pattern, name)])
            own, drawn = map(statistics.geometric_mean, zip(*map(gains, programs), strict=True))
            result("The geometric mean of the gains", own, 1.15, f"random search {drawn:.3f}", at_least=True)


if __name__ == "__main__":
    main()
