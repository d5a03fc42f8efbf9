"""Measures this machine, and keeps profiles as JSON files."""

import os
import shlex
import shutil
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import msgspec
import psutil

from ..analysis.machines import FORMAT_VERSION, MEMORY, Level, Network, Profile
from ..core import paths
from ..core.cpulist import parse_cpulist
from ..core.errors import UserError, suggest
from ..core.provenance import system_facts
from ..core.settings import read_small_file
from ..core.topology import read_topology
from .building import KERNELS, build, output_of, run_pinned

BANDWIDTHS = ("load", "copy", "triad")
LEAST_MEMORY_BYTES = 2**29
Step = tuple[str, int, int]
"""A kernel, its threads and its bytes."""


def caches(root: Path = Path("/")) -> list[tuple[str, int, int]]:
    """Each level's name, its bytes, and the cores that share it."""
    topology, found = read_topology(root), {}
    for folder in root.glob(f"sys/devices/system/cpu/cpu{min(topology.cpus)}/cache/index*"):
        read = {
            name: (folder / name).read_text().strip()
            for name in ("type", "level", "size", "shared_cpu_list")
            if (folder / name).exists()
        }
        if len(read) == 4 and read["type"] != "Instruction":
            cores = {
                topology.cpus[cpu].core
                for cpu in parse_cpulist(read["shared_cpu_list"]) & topology.cpus.keys()
            }
            found[f"L{read['level']}"] = int(read["size"].rstrip("K")) * 1024, len(cores)
    return [(name, *found[name]) for name in sorted(found)]


def _cores() -> int:
    cpus = read_topology().cpus
    return len({cpus[cpu].core for cpu in os.sched_getaffinity(0)})


def thread_counts() -> list[int]:
    return sorted({*(2**i for i in range(_cores().bit_length())), _cores(), len(os.sched_getaffinity(0))})


def _working_sets(levels: Sequence[tuple[str, int, int]], threads: int) -> list[int]:
    """For each cache, bytes that fill half of it, or a few times the one before if that is less. Then the
    memory's."""
    rooms = [size * threads // min(sharers, threads) for _, size, sharers in levels]
    sets = [
        min(room // 2, 4 * before) if before else room // 2
        for before, room in zip([0, *rooms], rooms, strict=False)
    ]
    return [
        *sets,
        min(max(8 * max(rooms, default=0), LEAST_MEMORY_BYTES), psutil.virtual_memory().available // 3),
    ]


def _network(folder: Path, launcher: str | None) -> Network:
    root = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    said = output_of(
        [*shlex.split(launcher or "mpiexec -n 2"), build(KERNELS / "pingpong.c", folder, "mpicc")], root
    )
    try:
        return Network(*map(float, said.split()[-2:]))
    except (ValueError, TypeError):
        raise UserError("the launcher did not start two ranks; give one that does with --mpi") from None


def measure(
    name: str,
    launcher: str | None,
    track: Callable[[list[Step]], Iterable[Step]],
    note: Callable[[str], None],
) -> Profile:
    """A `launcher` of 'off' leaves MPI out."""
    levels, counts = caches(), thread_counts()
    sets = {threads: _working_sets(levels, threads) for threads in counts}
    steps = [("clock", 1, 0), *((kernel, threads, 0) for kernel in ("flops", "region") for threads in counts)]
    steps += [
        *(("latency", 1, size) for size in sets[1]),
        *((k, t, size) for k in BANDWIDTHS for t in counts for size in sets[t]),
    ]
    network = None
    with tempfile.TemporaryDirectory() as folder:
        program = build(KERNELS / "machine.c", Path(folder))
        found = {step: float(run_pinned(program, step[1], step[0], step[2])) for step in track(steps)}
        if launcher != "off" and (launcher or (shutil.which("mpicc") and counts[-1] > 1)):
            try:
                network = _network(Path(folder), launcher)
            except UserError as error:
                note(f"MPI is left out: {error}")
    return Profile(
        name=name,
        facts=system_facts(),
        cores=_cores(),
        hertz=found["clock", 1, 0],
        flops={threads: found["flops", threads, 0] for threads in counts},
        region_seconds={threads: found["region", threads, 0] for threads in counts},
        levels=[
            Level(
                level,
                size,
                sharers,
                found["latency", 1, sets[1][i]],
                *(
                    {threads: found[kernel, threads, sets[threads][i]] for threads in counts}
                    for kernel in BANDWIDTHS
                ),
            )
            for i, (level, size, sharers) in enumerate([*levels, (MEMORY, None, counts[-1])])
        ],
        mpi=network,
    )


def profile_path(name: str) -> Path:
    return paths.state_folder() / "machines" / f"{name}.json"


def load_profile(name: str) -> Profile:
    """By its name, or by the path of its file."""
    if not (path := Path(name) if "/" in name or name.endswith(".json") else profile_path(name)).is_file():
        known = [path.stem for path in profile_path("").parent.glob("*.json")]
        others = f", or {suggest(name, known)}" if known else ""
        where = "first" if name == paths.host_name() else "there"
        raise UserError(f"there is no profile of '{name}'; run `trimtab machine` {where}{others}")
    try:
        profile = msgspec.json.decode(read_small_file(path).decode("utf-8-sig"), type=Profile)
    except ValueError as error:
        raise UserError(f"{path} is no machine profile ({error}); make one with `trimtab machine`") from None
    if profile.format > FORMAT_VERSION:
        raise UserError(f"{path} has format {profile.format}, from a newer trimtab; upgrade to open it")
    return profile
