"""The changes that are worth trying, given what the first run showed. The likeliest come first."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec

from ...control.advice import Next
from ...control.cures.command_line import launcher_options
from ...control.findings import CROWDING, STACKING
from ...control.pools import known_pools, pools_in
from .changes import StartChange

BINDING_VARIABLES = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")
WAITING_VARIABLES = ("OMP_WAIT_POLICY", "GOMP_SPINCOUNT", "KMP_BLOCKTIME")
NESTING_VARIABLES = ("OMP_MAX_ACTIVE_LEVELS", "OMP_NESTED")
# Each by the name that the linker knows, with what makes it use transparent huge pages.
ALLOCATORS = {
    "jemalloc": {"MALLOC_CONF": "thp:always,oversize_threshold:0"},
    "mimalloc": {"MIMALLOC_LARGE_OS_PAGES": "1"},
    "tcmalloc_minimal": {},
}
# No block is mapped by itself and the heap never shrinks, so freed pages are not faulted in again.
_KEEP = "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=1099511627776"
# The heap must grow in large steps for any of it to be huge.
_HUGE = "glibc.malloc.hugetlb=1:glibc.malloc.top_pad=33554432"
_MALLOC_SLOTS = ("malloc", "huge pages")
_RANKS = r"--?(np|n|ntasks)=?(\d*)"
_BINDING = r"--?(bind-to|cpu[-_]bind)(=.*)?"
# Above this share of its CPU time in the kernel, a job with many faults has most to gain from malloc.
FAULTING_SHARE = 0.15
FAULTS_PER_SECOND = 20_000


class FirstRun(NamedTuple):
    """What is known of the command and its machine when the search begins."""

    argv: Sequence[str]
    environment: Mapping[str, str]
    advice: Next
    """Its `argv` is empty if the command is to stay."""
    kinds: frozenset[str]
    """Of its findings."""
    libraries: frozenset[str]
    workers: int
    """Its busy processes."""
    values: Mapping[str, float]
    """The exact totals of a bare run."""
    cpus: int
    cores: int
    quota: float | None
    huge_pages: bool
    """Whether a program gets them by asking, and only then."""
    glibc: tuple[int, ...]

    def loaded(self, *prefixes: str) -> bool:
        return any(name.startswith(prefixes) for name in self.libraries)

    def variable(self, name: str) -> str | None:
        """The command may set it itself, through `env`."""
        own = [word.partition("=")[2] for word in self.argv if word.startswith(f"{name}=")]
        return own[-1] if own else self.environment.get(name)

    @property
    def room(self) -> int:
        return max(min(self.cpus, math.ceil(self.quota or self.cpus)), 1)

    @property
    def crowded(self) -> bool:
        return not self.kinds.isdisjoint((*CROWDING, *STACKING))

    @property
    def openmp(self) -> bool:
        return self.loaded("libgomp", "libomp", "libiomp5")


class LaunchCommand(NamedTuple):
    """mpirun or srun, as the command line has it."""

    srun: bool
    ranks: int | None
    many_hosts: bool


def launcher_in(argv: Sequence[str]) -> LaunchCommand | None:
    if not (found := launcher_options(argv)):
        return None
    place, options = found
    counts = [
        named[2] or "".join(option[1:]) for option in options if (named := re.fullmatch(_RANKS, option[0]))
    ]
    return LaunchCommand(
        argv[place].rpartition("/")[2] == "srun",
        int(counts[-1]) if counts and re.fullmatch(r"[1-9]\d{0,6}", counts[-1], re.ASCII) else None,
        any(re.match(r"--?(H|f|hosts?|hostfile|machinefile)\b", option[0]) for option in options),
    )


def _setting(
    name: str, variables: Mapping[str, str], slots: Sequence[str] = (), **rest: object
) -> StartChange:
    fields = {"name": name, "slots": (*variables, *slots), "set": dict(variables), **rest}
    return msgspec.convert(fields, StartChange)


def user_changes(
    factors: Mapping[str, Sequence[str]], placeholders: Mapping[str, str]
) -> Iterator[StartChange]:
    """A factor is a placeholder, whose first level is the baseline's, or else a variable."""
    counts = _count_variables()
    for name, levels in factors.items():
        for level in levels[1:] if name in placeholders else levels:
            if name in placeholders:
                yield StartChange(f"{name}={level}", (f"{{{name}}}",), urgent=True, levels={name: level})
            else:
                yield _setting(f"{name}={level}", {name: level}, urgent=True, threads=name in counts)


def _count_variables() -> set[str]:
    return {name for pool in known_pools() for name in pool.variables} | set(NESTING_VARIABLES)


def _advised(first: FirstRun, placeholders: Mapping[str, str]) -> Iterator[StartChange]:
    """All of the advice, and then what is left of it without thread counts."""
    advice, counts = first.advice, _count_variables()
    names = [*advice.set, *advice.unset]
    slots = [*advice.unset, *(_MALLOC_SLOTS if {"GLIBC_TUNABLES", "LD_PRELOAD"} & set(names) else ())]
    if advice.argv:
        slots += [f"{{{name}}}" for name in placeholders]
    if names or advice.argv:
        threads = not counts.isdisjoint(names)
        yield _setting(
            "advice", advice.set, slots, urgent=True, threads=threads, unset=advice.unset, argv=advice.argv
        )
    if not counts.isdisjoint(names) and not counts.issuperset(names):
        kept = {name: value for name, value in advice.set.items() if name not in counts}
        unset = [name for name in advice.unset if name not in counts]
        yield _setting("advice-without-threads", kept, slots, urgent=True, unset=unset)


def _pool_variables(first: FirstRun) -> list[str]:
    pools = pools_in(first.libraries)
    names = dict.fromkeys(name for pool in pools for name in pool.variables)
    # PyTorch, for one, takes its count from MKL's variable where that is set.
    if "OMP_NUM_THREADS" in names and first.variable("MKL_NUM_THREADS"):
        names["MKL_NUM_THREADS"] = None
    return list(names)


def _pool_sizes(first: FirstRun) -> Iterator[StartChange]:
    if any(first.variable(name) not in (None, "1", "false") for name in NESTING_VARIABLES):
        yield _setting(
            "one-level", {"OMP_MAX_ACTIVE_LEVELS": "1"}, urgent=True, threads=True,
            unset=["OMP_NESTED"] if first.variable("OMP_NESTED") else [],
        )  # fmt: skip
    if not (names := _pool_variables(first)):
        return
    share = max(first.room // max(first.workers, 1), 1)
    # A pool that is not told otherwise takes every CPU.
    now = {first.variable(name) or str(first.cpus) for name in names}
    sizes = [share, max(share * first.cores // first.cpus, 1), max(share // 2, 1), max(share // 4, 1), 1]
    for place, size in enumerate(size for size in dict.fromkeys(sizes) if now != {str(size)}):
        # One thread waits for no other.
        moot = ("waiting", "OPENBLAS_THREAD_TIMEOUT", "places") if size == 1 else ()
        yield _setting(
            f"threads={size}", dict.fromkeys(names, str(size)), moot, urgent=place < 2, threads=True
        )
    if len(names) > 1 and first.cpus > 1:
        for name in (name for name in names if name != "OMP_NUM_THREADS"):
            yield _setting(f"{name}=1", {name: "1"}, threads=True)


def _allocated_cpus(first: FirstRun, launcher: LaunchCommand) -> int:
    # Slurm writes them like 72(x2),36.
    nodes = re.findall(r"(\d+)(?:\(x(\d+)\))?", first.environment.get("SLURM_JOB_CPUS_PER_NODE", ""))
    if nodes:
        return sum(int(cpus) * int(times or 1) for cpus, times in nodes)
    threads = first.variable("OMP_NUM_THREADS") or ""
    if launcher.ranks and (launcher.many_hosts or launcher.srun):
        return launcher.ranks * (int(threads) if threads.isdecimal() else 1)
    return first.room


def _splits(first: FirstRun, launcher: LaunchCommand) -> Iterator[StartChange]:
    """Ranks times threads, each filling the CPUs."""
    total, names = _allocated_cpus(first, launcher), _pool_variables(first)
    teams = [size for size in (1, 2, 4, 8, 16) if total % size == 0 and size <= first.cpus] if names else [1]
    for place, team in enumerate(teams):
        ranks = total // team
        if ranks == launcher.ranks and (not names or first.variable(names[0]) == str(team)):
            continue
        options, replaced = ["-n", str(ranks)], _RANKS
        if launcher.srun:
            options += ["-c", str(team)]
            replaced += r"|-c\d*|--(cpus-per-task|ntasks-per-node)(=.*)?"
        elif team > 1:  # Open MPI would bind a rank's whole team to one core
            options += ["--bind-to", "none"]
            replaced += f"|{_BINDING}"
        yield _setting(
            f"ranks={ranks},threads={team}", dict.fromkeys(names, str(team)),
            ("ranks", "rank binding") if team > 1 else ("ranks",), urgent=place < 2, threads=True,
            launcher=options, replaced=replaced,
        )  # fmt: skip


def _rank_settings(first: FirstRun, launcher: LaunchCommand) -> Iterator[StartChange]:
    for policy in ("none", "core"):
        options = (
            [f"--cpu-bind={policy.replace('core', 'cores')}"] if launcher.srun else ["--bind-to", policy]
        )
        yield StartChange(
            f"bind-ranks-to-{policy}", ("rank binding",), urgent=first.crowded and policy == "none",
            launcher=tuple(options), replaced=_BINDING,
        )  # fmt: skip
    if first.loaded("libopen-pal") and (launcher.ranks or first.workers) > first.room:
        yield _setting("yield-when-idle", {"OMPI_MCA_mpi_yield_when_idle": "1"}, urgent=True)


def _waiting(first: FirstRun) -> Iterator[StartChange]:
    if first.loaded("libopenblas", "libscipy_openblas") and first.cpus > 1:
        yield _setting("openblas-sleeps", {"OPENBLAS_THREAD_TIMEOUT": "4"}, urgent=first.crowded)
    if not first.openmp:
        return
    policies = {"passive": {"OMP_WAIT_POLICY": "passive"}}
    if first.crowded and first.loaded("libgomp"):
        policies["short-spin"] = {"GOMP_SPINCOUNT": "1000"}
    if not first.crowded:
        policies["active"] = {"OMP_WAIT_POLICY": "active"}
    for name, variables in policies.items():
        others = [one for one in WAITING_VARIABLES if one not in variables and first.variable(one)]
        yield _setting(name, variables, ("waiting",), urgent=first.crowded, unset=others)


def _binding(first: FirstRun) -> Iterator[StartChange]:
    if bound := [name for name in BINDING_VARIABLES if first.variable(name) not in (None, "false")]:
        yield StartChange("unbind", BINDING_VARIABLES, urgent=True, unset=tuple(bound))
    # Several processes would all take the first places.
    if first.openmp and first.workers <= 1 and first.cpus > 1:
        for policy in ("spread", "close") if first.cpus > 4 else ("spread",):
            variables = {"OMP_PROC_BIND": policy, "OMP_PLACES": "cores"}
            others = [name for name in bound if name not in variables]
            yield _setting(f"bind-{policy}", variables, ("places",), unset=others)


def _malloc(first: FirstRun, find_library: Callable[[str], str | None]) -> Iterator[StartChange]:
    if first.loaded("libjemalloc", "libtcmalloc", "libmimalloc", "libasan", "libtbbmalloc_proxy"):
        return
    huge = first.huge_pages and first.glibc >= (2, 35)
    if huge:
        yield StartChange(
            "malloc-keeps-huge-pages", _MALLOC_SLOTS, set={"GLIBC_TUNABLES": f"{_KEEP}:{_HUGE}"}
        )
    elif first.glibc >= (2, 26):
        yield StartChange("malloc-keeps", ("malloc",), set={"GLIBC_TUNABLES": _KEEP})
    elif first.glibc:
        yield _setting("malloc-keeps", {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "-1"}, ("malloc",))
    python = first.loaded("libpython") or any(re.search(r"python[\d.]*$|\.py$", word) for word in first.argv)
    for name, for_huge_pages in ALLOCATORS.items():
        if library := find_library(name):
            variables = {"LD_PRELOAD": library, **(for_huge_pages if first.huge_pages else {})}
            if python and name == "mimalloc":  # which is then quicker than Python's own small blocks
                variables["PYTHONMALLOC"] = "malloc"
            yield StartChange(name.partition("_")[0], _MALLOC_SLOTS, set=variables)
    # Each alone, for where the two together take too much memory.
    if huge:
        yield StartChange("huge-pages", ("huge pages",), set={"GLIBC_TUNABLES": _HUGE})
        yield StartChange("malloc-keeps", ("malloc",), set={"GLIBC_TUNABLES": _KEEP})


def _is_faulting(first: FirstRun) -> bool:
    seconds = first.values.get("cpu_seconds", 0.0)
    return "page_faults" in first.kinds or (
        first.values.get("system_seconds", 0.0) > FAULTING_SHARE * seconds
        and first.values.get("total_minor_faults", 0.0) > FAULTS_PER_SECOND * seconds
    )


def found_changes(
    first: FirstRun, placeholders: Mapping[str, str], find_library: Callable[[str], str | None]
) -> list[StartChange]:
    """Those that change thread counts are marked, for the caller to leave out."""
    launcher = launcher_in(first.argv)
    counts = [*(_splits(first, launcher) if launcher else ()), *_pool_sizes(first)]
    threading = [*(_rank_settings(first, launcher) if launcher else ()), *_waiting(first), *_binding(first)]
    malloc = list(_malloc(first, find_library))
    ahead = 3 if _is_faulting(first) else 1
    rest = [*counts[:3], *malloc[:ahead], *threading, *malloc[ahead:], *counts[3:]]
    return sorted([*_advised(first, placeholders), *rest], key=lambda change: not change.urgent)
