"""Whether trimtab fits beside a job, under the limits that they would share."""

import contextlib
import os
import resource
from pathlib import Path

from ...core.cgroups import locate
from ...core.memory_cgroup import MemoryCgroup

MIB = 2**20
# Trimtab's processes together hold about 70 MiB and a dozen tasks. Under these it would take half or more.
MIN_MEMORY_BYTES = 150 * MIB
MIN_TASKS = 24
GIVE_WAY_BYTES = 2048 * MIB
# The libraries map far more than they touch, and some abort when they cannot.
MIN_ADDRESS_SPACE_BYTES = 512 * MIB


def tight_limit() -> str | None:
    """Names a limit that leaves no room for trimtab, if there is one."""
    address_space, _ = resource.getrlimit(resource.RLIMIT_AS)
    if 0 <= address_space < MIN_ADDRESS_SPACE_BYTES:
        return f"`ulimit -v` allows {address_space // MIB} MiB, under {MIN_ADDRESS_SPACE_BYTES // MIB}"
    if (limit := MemoryCgroup(os.getpid()).limit_bytes()) is not None and limit < MIN_MEMORY_BYTES:
        return f"its cgroup allows {limit // MIB} MiB of memory, under {MIN_MEMORY_BYTES // MIB}"
    with contextlib.suppress(OSError):  # the kernel may have no cgroups
        found = locate(Path("/proc/self/cgroup").read_bytes(), Path("/proc/self/mountinfo").read_bytes())
        if pids := found.get("pids"):
            limit = _least(pids.folders, "pids.max")
            if limit is not None and limit < MIN_TASKS:
                return f"its cgroup allows {limit} tasks, under {MIN_TASKS}"
    return None


def _least(folders: list[str], name: str) -> int | None:
    limits = []
    for folder in folders:
        with contextlib.suppress(OSError, ValueError):  # absent, or "max"
            limits.append(int(Path("/", folder, name).read_text()))
    return min(limits, default=None)


def volunteer_for_oom_killer() -> None:
    """When memory runs out, the kernel then takes this process and its children before any of the job's.

    Where there is much memory, trimtab's own would save no job, and it stays to say what happened.
    """
    limit = MemoryCgroup(os.getpid()).limit_bytes()
    if limit is None or limit > GIVE_WAY_BYTES:
        return
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
