"""Finds the jobs of Slurm, PBS and LSF from their cgroups. No plugin is needed, and no user can forge one."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ..core.cgroups import locate, parse_pid_cgroup
from ..core.identity import PidStat, TaskId, read_task_stat
from ..core.users import owner_of
from .births import Births
from .files import read_once

_STEP = r"(?:/step_(?P<step>[\w+]+)(?:/(?P<part>user|slurm))?(?:/task_(?P<task>\d+))?)?"
_PATTERNS = [
    (scheduler, re.compile(f"(?P<path>(?P<top>.*?/{top})/{job}){rest}(?:/|$)", re.ASCII))
    for scheduler, top, job, rest in (
        ("slurm", r"slurm(?:_[^/]+)?", r"uid_(?P<uid>\d+)/job_(?P<job>\d+)", _STEP),
        ("slurm", r"(?:[^/]+_)?slurmstepd\.scope", r"(?:job_(?P<job>\d+)|(?P<opaque>s[0-9A-Z]{13}))", _STEP),
        ("pbs", r"(?:torque|pbspro|pbs(?:pro|_jobs)\.service/jobid)", r"(?P<job>\d+(?:\[\d+\])?)[^/]*", ""),
        ("lsf", r"lsf/[^/]+", r"job\.(?P<job>\d+(?:\[\d+\])?)[^/]*", ""),
    )
]
STEP_DAEMON = b"slurmstepd"
MAX_ANCESTORS = 64


class Place(NamedTuple):
    """Where a process is in a scheduler's job."""

    scheduler: str
    job: str | None
    """None under an opaque id."""
    opaque: str | None
    step: str | None
    task: int | None
    uid: int | None
    daemon: bool
    """Whether this is the cgroup of slurmstepd itself."""
    controller: str
    path: str
    """Of the job's cgroup."""
    top: str
    """Of the scheduler's."""


def parse_place(cgroup: bytes) -> Place | None:
    """From /proc/PID/cgroup. Of several controllers, the one that says most counts."""
    places = []
    for controller, path in parse_pid_cgroup(cgroup).items():
        for scheduler, pattern in _PATTERNS:
            if match := pattern.match(path):
                get = match.groupdict().get
                task, uid = (None if (text := get(name)) is None else int(text) for name in ("task", "uid"))
                places.append(Place(
                    scheduler, get("job"), get("opaque"), get("step"), task, uid, get("part") == "slurm",
                    controller, match["path"], match["top"],
                ))  # fmt: skip
    return max(places, key=lambda place: (place.task is not None, place.step is not None), default=None)


def job_from_title(pid: int) -> str | None:
    """The job id in the title of the slurmstepd above a process, such as 'slurmstepd: [12.0]'."""
    for _ in range(MAX_ANCESTORS):
        if (stat := read_task_stat(pid)) is None:
            break
        if stat.name == STEP_DAEMON and owner_of(pid) == 0:
            match = re.match(rb"slurmstepd: \[(\d+)\.", read_once(f"/proc/{pid}/cmdline") or b"")
            if match:
                return match[1].decode()
        pid = stat.ppid
    return None


class Member(NamedTuple):
    process: TaskId
    stat: PidStat
    uid: int
    place: Place
    job: str
    folder: Path
    """The job's cgroup, which lasts as long as the job."""


def member_of(pid: int) -> Member | None:
    """None for a process that is in no job, or is the scheduler's own."""
    cgroup = read_once(f"/proc/{pid}/cgroup") or b""
    if not (place := parse_place(cgroup)) or place.daemon:
        return None
    stat, uid = read_task_stat(pid), owner_of(pid)
    if stat is None or uid is None or stat.name == STEP_DAEMON or place.uid not in (None, uid):
        return None
    found = locate(cgroup, read_once("/proc/self/mountinfo") or b"", [place.controller]).get(place.controller)
    folders = [Path("/", folder) for folder in found.folders] if found else []
    own, top = (next((f for f in folders if f.match(_tail(path))), None) for path in (place.path, place.top))
    try:
        # A user can make cgroups with any name in a delegated subtree, but they are then that user's.
        if own is None or top is None or any(f.stat().st_uid for f in folders[folders.index(top) :]):
            return None
    except OSError:
        return None
    job = place.job or job_from_title(pid)
    return Member(TaskId(pid, stat.start_ticks), stat, uid, place, job, own) if job else None


def _tail(path: str) -> str:
    return re.sub(r"([][*?])", r"[\1]", path.rpartition("/")[2])


class Scanner:
    """Looks at each new process twice, since it is moved to its cgroup just after it is born."""

    def __init__(self) -> None:
        self._seen: set[tuple[str, int]] = set()
        self._doubtful: set[tuple[str, int]] = set()
        self._births = Births()

    def scan(self, newest_pid: int | None) -> Iterator[Member]:
        """Parents come first."""
        if self._births.take(newest_pid) == [] and not self._doubtful:
            return
        with os.scandir("/proc") as entries:
            present = {(entry.name, entry.inode()) for entry in entries if entry.name.isdigit()}
        new, found = present - self._seen, {}
        for entry in new | (self._doubtful & present):
            found[entry] = member_of(int(entry[0]))
        self._doubtful = {
            entry
            for entry, member in found.items()
            # A task bears slurmstepd's name until it execs, which a slow prolog can delay.
            if not member and (entry in new or _is_unborn_task(int(entry[0])))
        }
        self._seen = present
        yield from sorted(filter(None, found.values()), key=lambda m: (m.process.start_ticks, m.process.id))


def _is_unborn_task(pid: int) -> bool:
    stat = read_task_stat(pid)
    parent = read_task_stat(stat.ppid) if stat and stat.name == STEP_DAEMON else None
    return parent is not None and parent.name == STEP_DAEMON
