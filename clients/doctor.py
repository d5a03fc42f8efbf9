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
from ..sensors.cgroup import locate
from ..sensors.counters import EventCounters
from ..sensors.files import read_once
from ..sensors.handles import has_schedstat
from ..sensors.node import Node
from ..sensors.sampler import Samplers
from ..sensors.schedulers.scan import parse_place
from ..sensors.tree import ProcessTree
from .remote import LIST_SECONDS, ask

# From linux/capability.h.
_CAPABILITIES = {"CAP_DAC_READ_SEARCH": 2, "CAP_KILL": 5, "CAP_SYS_PTRACE": 19, "CAP_SYS_NICE": 23}
_ABSENT = {
    "pressure": "the kernel has no pressure stall information; boot it with psi=1",
    "frequency": "there is no cpufreq driver, as in most virtual machines",
    "numa": "the kernel has no NUMA support",
}
_DEVICES = {
    "gpus": "the system agent needs the drop-in gpus.conf for NVIDIA's, and processes.conf for Intel's",
    "energy": "the system agent needs the drop-in counters.conf",
    "infiniband": "",
    "nfs": "",
    "nfs_calls": "",
    "lustre": "the system agent needs the drop-in counters.conf",
}
"""What else to say of each, where it works for the user who asks."""


class Capability(NamedTuple):
    """One thing that trimtab can or cannot do here."""

    area: str
    name: str
    ok: bool
    why: str


def examine(config: Path | None) -> list[Capability]:
    return [*_sensing(), *_steering(), *_services(), *_settings(config)]


def _sensing() -> Iterator[Capability]:
    samplers = Samplers(Node(), {})
    samplers.poll_and_wait(clock.now())
    for name, sampler in samplers.by_name.items():
        why = sampler.why_absent() or _ABSENT.get(name, "the kernel gives no data for it")
        if name in _DEVICES and not (sampler.latest or sampler.why_absent()):
            continue  # the node has none
        yield Capability(
            "sense", name, bool(sampler.latest), _DEVICES.get(name, "") if sampler.latest else why
        )
    kept = has_schedstat()
    yield Capability(
        "sense",
        "contention",
        kept,
        "" if kept else "the kernel lacks CONFIG_SCHED_INFO, so nothing is repaired",
    )
    mounts = read_once("/proc/self/mountinfo") or b""
    found = locate(read_once("/proc/self/cgroup") or b"", mounts)
    versions = series(sorted({f"v{hierarchy.version}" for hierarchy in found.values()}))
    yield Capability(
        "sense", "cgroups", bool(found), versions or "none is mounted, so quotas and batch jobs go unseen"
    )
    hidden = b"hidepid=" in mounts and not os.access("/proc/1/stat", os.R_OK)
    why = "/proc has hidepid; join the group in its gid= option" if hidden else ""
    yield Capability("sense", "other users' processes", not hidden, why)
    counters = EventCounters(tree := ProcessTree(identify(os.getpid()), None, ()))
    tree.read_details(None)
    counters.counters()
    absent = [f"{name}: {why}" for name, why in list(counters.absent.items())[:1]]
    yield Capability("sense", "hardware counters", not absent, "".join(absent))
    counters.close()
    tree.close()
    named = bool(shutil.which("addr2line"))
    yield Capability(
        "sense", "regions' source lines", named, "" if named else "there is no addr2line; install binutils"
    )


def _agent_pid() -> int | None:
    folder = service_folder()
    return unix.listening_pid(folder / paths.AGENT_DOOR) if folder else None


def _steering() -> Iterator[Capability]:
    several = len(os.sched_getaffinity(0)) > 1
    yield Capability("steer", "pinning", several, "" if several else "this process may use only one CPU")
    built = preload.library() is not None
    yield Capability(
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
        if not status:
            yield Capability(area, name, False, "unknown, since /proc hides the agent; ask as root")
        elif lacking:
            why = f"{'the agent' if pid else 'this user'} lacks {series(lacking)}"
            if pid and area == "sense":
                why += "; the drop-in processes.conf grants that"
            yield Capability(area, name, False, why)
        else:
            yield Capability(area, name, True, "")


def _services() -> Iterator[Capability]:
    folder = service_folder()
    yield Capability(
        "service", "agent", bool(folder), f"in {folder}" if folder else "none is up, so `run` starts its own"
    )
    for address in paths.aggregator_sockets(folder) if folder else ():
        try:
            ok, why = bool(ask(address, ListJobs(), LIST_SECONDS)), f"through {address}"
        except TimeoutError:
            ok, why = False, f"no answer through {address}; check the address, and that the key is allowed"
        except UserError as error:
            ok, why = False, str(error)
        yield Capability("service", "aggregator", ok, why)
    pids = psutil.pids()
    if places := {
        p.scheduler.name for pid in pids if (p := parse_place(read_once(f"/proc/{pid}/cgroup") or b""))
    }:
        yield Capability("service", "batch jobs", True, f"the cgroups of {series(sorted(places))} are in use")
    else:
        yield Capability(
            "service",
            "batch jobs",
            False,
            "none has a cgroup now; Slurm needs ProctrackType=proctrack/cgroup",
        )


def _settings(config: Path | None) -> Iterator[Capability]:
    system = config is None and paths.SYSTEM_SETTINGS.exists()
    if not (config or system):
        return
    keys, runtime = paths.keys_folder(system=True), paths.system_runtime_folder()
    if system and keys.is_dir() and not os.access(keys, os.X_OK):
        return  # only root and the services' user can tell whether the keys are sound
    readers = {"agent": agent_spec, "aggregator": aggregator_spec}
    # One file serves every host, and a host has only the keys of the services that it runs.
    sockets = {"agent": paths.AGENT_DOOR, "aggregator": paths.AGGREGATOR_SOCKET}
    running = [
        name for name, address in sockets.items() if system and runtime and (runtime / address).exists()
    ]
    for name in running or readers:
        try:
            readers[name](config, system)
            yield Capability("settings", name, True, str(config or paths.SYSTEM_SETTINGS))
        except (UserError, OSError) as error:
            yield Capability("settings", name, False, str(error))
