"""What trimtab can and cannot sense or steer on this node, and why."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import psutil

from ..core import clock, paths
from ..core.errors import UserError
from ..core.identity import identify
from ..core.messages import ListJobs
from ..core.text import series
from ..daemon.config import agent_spec, aggregator_spec
from ..daemon.supervisor.probe_setup import service_folder
from ..daemon.transport import unix
from ..probe import preload
from ..sensors.batch import parse_place
from ..sensors.cgroup import locate
from ..sensors.counters import Counters
from ..sensors.files import read_once
from ..sensors.handles import has_schedstat
from ..sensors.node import Node
from ..sensors.sampler import Samplers
from ..sensors.tree import ProcessTree
from .remote import LIST_SECONDS, ask

# From linux/capability.h.
_CAPABILITIES = {"CAP_DAC_READ_SEARCH": 2, "CAP_KILL": 5, "CAP_SYS_PTRACE": 19, "CAP_SYS_NICE": 23}
_ABSENT = {
    "pressure": "the kernel has no pressure stall information; boot it with psi=1",
    "frequency": "there is no cpufreq driver, as in most virtual machines",
    "numa": "the kernel has no NUMA support",
}


class Check(NamedTuple):
    area: str
    name: str
    ok: bool
    why: str


def examine(config: Path | None) -> list[Check]:
    return [*_sensing(), *_steering(), *_services(), *_settings(config)]


def _sensing() -> Iterator[Check]:
    samplers = Samplers(Node().sensors(), {})
    samplers.poll(clock.now())
    for name, sampler in samplers.by_name.items():
        why = sampler.failure or _ABSENT.get(name, "the kernel gives no data for it")
        yield Check("sense", name, bool(sampler.latest), "" if sampler.latest else why)
    kept = has_schedstat()
    yield Check(
        "sense",
        "contention",
        kept,
        "" if kept else "the kernel lacks CONFIG_SCHED_INFO, so nothing is repaired",
    )
    mounts = read_once("/proc/self/mountinfo") or b""
    found = locate(read_once("/proc/self/cgroup") or b"", mounts)
    versions = series(sorted({f"v{hierarchy.version}" for hierarchy in found.values()}))
    yield Check(
        "sense", "cgroups", bool(found), versions or "none is mounted, so quotas and batch jobs go unseen"
    )
    hidden = b"hidepid=" in mounts and not Path("/proc/1/stat").exists()
    yield Check(
        "sense",
        "other users' processes",
        not hidden,
        "/proc has hidepid; join the group in its gid= option" * hidden,
    )
    counters = Counters(tree := ProcessTree(identify(os.getpid()), None, ()))
    tree.read_details(None)
    counters.counters()
    absent = [f"{name}: {why}" for name, why in list(counters.absent.items())[:1]]
    yield Check("sense", "hardware counters", not absent, "".join(absent))
    counters.close()
    tree.close()
    named = bool(shutil.which("addr2line"))
    yield Check(
        "sense", "regions' source lines", named, "" if named else "there is no addr2line; install binutils"
    )


def _agent_pid() -> int | None:
    folder = service_folder()
    return unix.keeper(folder / paths.AGENT_DOOR) if folder else None


def _steering() -> Iterator[Check]:
    several = len(os.sched_getaffinity(0)) > 1
    yield Check("steer", "pinning", several, "" if several else "this process may use only one CPU")
    built = preload.library() is not None
    yield Check(
        "steer", "threads, by the probe", built, "" if built else "install a C compiler, and trimtab again"
    )
    pid = _agent_pid()
    status = read_once(f"/proc/{pid or 'self'}/status") or b""
    held = int(status.partition(b"CapEff:")[2].partition(b"\n")[0] or b"0", 16)
    for area, name, needs in (
        ("steer", "other users' pinning", ["CAP_SYS_NICE"]),
        ("steer", "other users' time slices", ["CAP_KILL"]),
        ("sense", "other users' I/O and ranks", ["CAP_SYS_PTRACE", "CAP_DAC_READ_SEARCH"]),
    ):
        lacking = [need for need in needs if not held >> _CAPABILITIES[need] & 1]
        yield Check(
            area,
            name,
            not lacking,
            f"{'the agent' if pid else 'this user'} lacks {series(lacking)}" * bool(lacking),
        )


def _services() -> Iterator[Check]:
    folder = service_folder()
    yield Check(
        "service", "agent", bool(folder), f"in {folder}" if folder else "none is up, so `run` starts its own"
    )
    for door in paths.aggregator_doors(folder) if folder else ():
        try:
            ok, why = bool(ask(door, ListJobs(), LIST_SECONDS)), f"through {door}"
        except (TimeoutError, UserError) as error:
            ok, why = (
                False,
                str(error) or f"no answer through {door}; check the address, and that the key is allowed",
            )
        yield Check("service", "aggregator", ok, why)
    pids = psutil.pids()
    if places := {p.scheduler for pid in pids if (p := parse_place(read_once(f"/proc/{pid}/cgroup") or b""))}:
        yield Check("service", "batch jobs", True, f"the cgroups of {series(sorted(places))} are in use")
    else:
        yield Check(
            "service",
            "batch jobs",
            False,
            "none has a cgroup now; Slurm needs ProctrackType=proctrack/cgroup",
        )


def _settings(config: Path | None) -> Iterator[Check]:
    system = config is None and paths.SYSTEM_SETTINGS.exists()
    if not (config or system):
        return
    keys, runtime = paths.keys_folder(system=True), paths.system_runtime_folder()
    if system and keys.is_dir() and not os.access(keys, os.X_OK):
        return  # only root and the services' user can tell whether the keys are sound
    readers = {"agent": agent_spec, "aggregator": aggregator_spec}
    # One file serves every host, and a host has only the keys of the services that it runs.
    sockets = {"agent": paths.AGENT_DOOR, "aggregator": paths.AGGREGATOR_SOCKET}
    running = [name for name, door in sockets.items() if system and runtime and (runtime / door).exists()]
    for name in running or readers:
        try:
            readers[name](config, system)
            yield Check("settings", name, True, str(config or paths.SYSTEM_SETTINGS))
        except (UserError, OSError) as error:
            yield Check("settings", name, False, str(error))
