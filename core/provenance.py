"""The facts about a system that can explain why a result does not repeat."""

import contextlib
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from .cpulist import format_cpulist
from .text import decode, series
from .topology import read_topology

_CPU = "sys/devices/system/cpu"
_FILES = {
    "governor": f"{_CPU}/cpu0/cpufreq/scaling_governor",
    "max_frequency_khz": f"{_CPU}/cpu0/cpufreq/scaling_max_freq",
    "boost": f"{_CPU}/cpufreq/boost",
    "no_turbo": f"{_CPU}/intel_pstate/no_turbo",
    "numa_balancing": "proc/sys/kernel/numa_balancing",
    "transparent_huge_pages": "sys/kernel/mm/transparent_hugepage/enabled",
    "huge_pages": "proc/sys/vm/nr_hugepages",
}
SYSTEM_FACTS = ("kernel", "processor", "topology", "compiler", "libraries", *_FILES)
"""If any of these differs, it is another system. The host's name alone does not make it so."""


def _read(path: Path) -> str:
    """Only its start: all of cpuinfo is slow on a large machine."""
    with contextlib.suppress(OSError), path.open("rb", buffering=0) as file:
        return decode(file.read(1024)).strip()
    return ""


def system_facts(root: Path = Path("/")) -> dict[str, str]:
    """What the system does not have is left out."""
    cpus = read_topology(root).cpus.values()
    model = re.search(r"model name\s*: (.*)", _read(root / "proc/cpuinfo"))
    counts = (f"{name}s={len({getattr(cpu, name) for cpu in cpus})}" for name in ("core", "socket", "node"))
    facts = {
        "host": decode(os.uname().nodename),
        "kernel": os.uname().release,
        "processor": model[1] if model else os.uname().machine,
        "topology": " ".join([f"cpus={len(cpus)}", *counts]),
        "cpus": format_cpulist(os.sched_getaffinity(0)),
        # Of several choices, the one in brackets holds.
        **{name: _read(root / path).rpartition("[")[2].partition("]")[0] for name, path in _FILES.items()},
    }
    return {name: fact for name, fact in facts.items() if fact}


def checked_out(folder: Path) -> str:
    """The commit of the repository around a folder. `run` starts no process but the job, so it cannot ask
    git."""
    git = next((path / ".git" for path in (folder, *folder.parents) if os.path.isdir(path / ".git")), None)  # noqa: PTH112
    head = _read(git / "HEAD") if git else ""
    if git and (name := head.removeprefix("ref: ")) != head and not (head := _read(git / name)):
        with contextlib.suppress(OSError), (git / "packed-refs").open(errors="replace") as file:
            head = next((line.split()[0] for line in file if line.endswith(f" {name}\n")), "")
    return head if re.fullmatch("[0-9a-f]{40,64}", head) else ""


def differences(
    first: Iterable[Mapping[str, str]], second: Iterable[Mapping[str, str]]
) -> dict[str, list[str]]:
    """For each fact that differs between two sets of runs, what only the one has, and what only the other."""
    sides: list[dict[str, set[str]]] = [{}, {}]
    for side, runs in zip(sides, (first, second), strict=True):
        for name, fact in (pair for facts in runs for pair in facts.items()):
            side.setdefault(name, set()).update(fact.split() if name in ("libraries", "modules") else [fact])
    found = {}
    for name in sides[0] | sides[1]:
        a, b = (side.get(name, set()) for side in sides)
        if a != b:
            found[name] = [series(sorted(only), 8) or "-" for only in (a - b, b - a)]
    return found
