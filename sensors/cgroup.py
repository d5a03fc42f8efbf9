"""The cgroup of a job, under v1, v2 or a mixture (the kernel's Documentation/admin-guide/cgroup-v*)."""

from math import inf, isinf, nan
from pathlib import Path

from ..core.cgroups import Hierarchy, locate, parse_pid_cgroup, quota_cpus
from ..core.cpulist import parse_cpulist
from ..core.metric import GIB, describe
from ..core.scopes import JOB
from .base import JobSensor, Reading
from .files import KernelFiles, read_once
from .procfs import parse_pressure, parse_vmstat

# v1 writes "no limit" as the largest whole number of pages in a signed 64-bit integer.
_V1_NO_LIMIT = 2**62


class Cgroup:
    """Follows a process if it moves to another cgroup."""

    def __init__(self, pid: int, root: Path = Path("/"), job: str | None = None) -> None:
        """`job` names the cgroup of a scheduler's job, which is read in place of those below it."""
        self.pid, self.job = pid, job
        self._files = KernelFiles(root)
        self._membership = b""
        self._where: dict[str, Hierarchy] = {}

    def close(self) -> None:
        self._files.close()

    def _follow(self) -> None:
        membership = read_once(f"{self._files.root}/proc/{self.pid}/cgroup")
        if membership and membership != self._membership and not self._is_exiting(membership):
            self._files.close()
            self._membership = membership
            self._where = locate(membership, read_once(f"{self._files.root}/proc/self/mountinfo") or b"")
            for name, (version, folders) in self._where.items():
                own = (i for i, folder in enumerate(folders) if folder.rpartition("/")[2] == self.job)
                self._where[name] = Hierarchy(version, folders[next(own, 0) :])

    def _is_exiting(self, membership: bytes) -> bool:
        """Under v1 a process that is exiting claims to be in the root cgroup, which counts the whole node."""
        before, paths = parse_pid_cgroup(self._membership), parse_pid_cgroup(membership)
        v1 = paths.keys() - {""}
        return all(paths[name] == "/" for name in v1) and any(before.get(name, "/") != "/" for name in v1)

    def is_the_jobs(self, controller: str) -> bool:
        """Whether that controller counts the scheduler's job, and nothing else."""
        version, folders = self._where.get(controller, (2, [""]))
        if folders[0].rpartition("/")[2] != self.job:
            return False
        # Under v2 a cgroup has only the controllers that its parent hands down, besides CPU time.
        handed = (
            (self._files.read(f"{folders[0]}/cgroup.controllers") or b"").split() if version == 2 else None
        )
        return handed is None or controller == "cpuacct" or controller.encode() in handed

    def _number(self, name: str) -> float:
        text = (self._files.read(name) or b"").strip()
        return int(text) if text.isdigit() else nan

    def _keyed(self, name: str) -> dict[bytes, int]:
        return parse_vmstat(self._files.read(name) or b"")

    def cpuset(self) -> frozenset[int] | None:
        self._follow()
        version, folders = self._where.get("cpuset", (2, []))
        name = "cpuset.effective_cpus" if version == 1 else "cpuset.cpus.effective"
        for folder in folders:
            if text := self._files.read(f"{folder}/{name}"):
                return parse_cpulist(text.decode())
        return None

    def totals(self) -> Reading:
        self._follow()
        return {"job": [self.cpu_seconds(), *self._quota(), *self._memory()]} if self._where else {}

    def cpu_seconds(self) -> float:
        match self._where.get("cpuacct"):
            case (1, folders):
                return self._number(f"{folders[0]}/cpuacct.usage") / 1e9
            case (2, folders):
                return self._keyed(f"{folders[0]}/cpu.stat").get(b"usage_usec", nan) / 1e6
        return nan

    def quota_cpus(self) -> float:
        """The tightest on it or above it; infinite if there is none."""
        self._follow()
        version, folders = self._where.get("cpu", (2, []))
        return min((quota_cpus(version, folder, self._files.read) for folder in folders), default=inf)

    def _quota(self) -> list[float]:
        version, folders = self._where.get("cpu", (2, []))
        quota, folder = min(
            ((quota_cpus(version, f, self._files.read), f) for f in folders), default=(inf, "")
        )
        if isinf(quota):
            return [nan] * 4
        get = self._keyed(f"{folder}/cpu.stat").get
        seconds = get(b"throttled_time", nan) / 1e9 if version == 1 else get(b"throttled_usec", nan) / 1e6
        return [quota, get(b"nr_periods", nan), get(b"nr_throttled", nan), seconds]

    def _memory(self) -> list[float]:
        version, folders = self._where.get("memory", (2, []))
        # Under v2 a leaf may lack the controller; its memory is then charged to a cgroup above.
        for folder in folders:
            if stat := self._keyed(f"{folder}/memory.stat"):
                break
        else:
            return [nan] * 6
        if version == 1:
            used, stall = self._number(f"{folder}/memory.usage_in_bytes"), nan
            limits = [stat.get(b"hierarchical_memory_limit", nan)]
            keys = (b"total_rss", b"total_shmem", b"total_cache")
        else:
            used = self._number(f"{folder}/memory.current")
            pressure = parse_pressure(self._files.read(f"{folder}/memory.pressure") or b"")
            stall = pressure[b"some"][b"total"] / 1e6 if pressure else nan
            limits = [self._number(f"{above}/memory.max") for above in folders]
            keys = (b"anon", b"shmem", b"file")
        anonymous, shared, files = (stat.get(key, nan) for key in keys)
        limit = min((limit for limit in limits if limit < _V1_NO_LIMIT), default=nan)
        return [used, limit, anonymous, shared, files - stat.get(keys[1], 0), stall]


class CgroupTotals(JobSensor):
    """What the job's cgroup has used, and its limits."""

    spec = describe("cgroup", JOB, "steady",
        ("cgroup_cpu", "counter", "seconds", 64, "CPU time of the job's cgroup"),
        ("cgroup_quota", "gauge", "", 64, "The tightest CPU quota on it or above it, in CPUs"),
        ("cgroup_periods", "counter", "", 10, "Periods of that quota"),
        ("cgroup_throttled_periods", "counter", "", 10, "Periods in which the quota ran out"),
        ("cgroup_throttled", "counter", "seconds", 1, "Time held back by the quota"),
        ("cgroup_memory", "gauge", "bytes", 256 * GIB, "Memory charged to the cgroup"),
        ("cgroup_memory_limit", "gauge", "bytes", 256 * GIB, "The tightest memory limit on it or above it"),
        ("cgroup_anonymous", "gauge", "bytes", 256 * GIB, "Anonymous memory"),
        ("cgroup_shared", "gauge", "bytes", 16 * GIB, "Shared memory and tmpfs"),
        ("cgroup_cache", "gauge", "bytes", 256 * GIB, "File cache, without shared memory"),
        ("cgroup_memory_stall", "counter", "seconds", 1, "Time that some task waited for memory (v2)"),
    )  # fmt: skip

    def read(self) -> Reading:
        return self.job.cgroup.totals()
