"""Where a task's cgroups are mounted, under v1, v2 or a mixture."""

import math
import os
import re
from collections.abc import Callable, Iterable
from pathlib import PurePosixPath
from typing import NamedTuple

CONTROLLERS = ("cpu", "cpuacct", "cpuset", "memory", "pids")


class Hierarchy(NamedTuple):
    """The folders of one controller, from a process's own cgroup upwards."""

    version: int
    folders: list[str]
    """The job's own, then each one above it, as far as the mount point."""


def parse_pid_cgroup(data: bytes) -> dict[str, str]:
    """The path under each controller; v2's is under ''."""
    lines = (os.fsdecode(line).split(":", 2) for line in data.splitlines())
    return {name: path for _, names, path in lines for name in names.split(",")}


def locate(cgroup: bytes, mountinfo: bytes, controllers: Iterable[str] = CONTROLLERS) -> dict[str, Hierarchy]:
    """Where each controller keeps the files of a task. A container may see only a subtree."""
    paths = parse_pid_cgroup(cgroup)
    found: dict[str, Hierarchy] = {}
    for line in os.fsdecode(mountinfo).splitlines():
        mount, _, filesystem = line.partition(" - ")
        kind, *_, options = filesystem.split(" ")
        if kind not in ("cgroup", "cgroup2"):
            continue
        subtree, point = (re.sub(r"\\(\d{3})", lambda m: chr(int(m[1], 8)), f) for f in mount.split()[3:5])
        for name in paths.keys() & ([""] if kind == "cgroup2" else options.split(",")):
            path = PurePosixPath(paths[name])
            if path.is_relative_to(subtree) and ".." not in path.parts:
                own = path.relative_to(subtree)
                folders = [str(point.lstrip("/") / folder) for folder in (own, *own.parents)]
                found[name] = Hierarchy(1 if name else 2, folders)
    return {
        name: hierarchy for name in controllers if (hierarchy := found.get(name if name in paths else ""))
    }


def quota_cpus(version: int, folder: str, read: Callable[[str], bytes | None]) -> float:
    """The CPU quota on one cgroup, which is infinite if it has none."""
    if version == 2:
        quota, period = (read(f"{folder}/cpu.max") or b"max 1").split()
    else:
        quota, period = ((read(f"{folder}/cpu.cfs_{name}_us") or b"").strip() for name in ("quota", "period"))
    return int(quota) / int(period) if quota.isdigit() and period.isdigit() else math.inf
