"""Finds the schedulers' jobs from their cgroups. No plugin is needed, and no user can forge one."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ...core.cgroups import locate, parse_pid_cgroup
from ...core.identity import PidStat, TaskId, read_task_stat
from ...core.users import owner_of
from ..births import Births
from ..files import read_once
from .base import Place
from .catalogue import SCHEDULERS


class Member(NamedTuple):
    """A process of a scheduler's job."""

    process: TaskId
    stat: PidStat
    uid: int
    place: Place
    job: str
    folder: Path
    """The job's cgroup, which lasts as long as the job."""


def parse_place(cgroup: bytes) -> Place | None:
    """From /proc/PID/cgroup. Of several controllers, the one that says most counts."""
    paths = parse_pid_cgroup(cgroup)
    for scheduler in SCHEDULERS.values():
        places = []
        for controller, path in paths.items():
            for match in filter(None, (pattern.match(path) for pattern in scheduler.cgroups)):
                parts = {name: text for name, text in match.groupdict().items() if text is not None}
                places.append(Place(scheduler, scheduler.job_id(parts), parts, controller))
        if places:
            return max(places, key=lambda place: len(place.parts))
    return None


def member_of(pid: int) -> Member | None:
    """None for a process that is in no job, or is the scheduler's own."""
    cgroup = read_once(f"/proc/{pid}/cgroup") or b""
    if not (place := parse_place(cgroup)) or "daemon" in place.parts:
        return None
    stat, uid = read_task_stat(pid), owner_of(pid)
    if stat is None or uid is None or place.scheduler.is_own(stat) or int(place.parts.get("uid", uid)) != uid:
        return None
    own = place.scheduler.containers and parse_place(read_once("/proc/self/cgroup") or b"")
    if own and own.job == place.job:
        return None  # to an agent that runs in it, the container is the node
    folder = _job_folder(cgroup, place)
    job = folder and (place.job or place.scheduler.find_job_id(pid))
    return Member(TaskId(pid, stat.start_ticks), stat, uid, place, job, folder) if folder and job else None


def _job_folder(cgroup: bytes, place: Place) -> Path | None:
    """A user can make cgroups with any name in a delegated subtree, but they are then that user's."""
    found = locate(cgroup, read_once("/proc/self/mountinfo") or b"", [place.controller]).get(place.controller)
    depth = parse_pid_cgroup(cgroup)[place.controller].count("/") - place.parts["path"].count("/")
    folders = [Path("/", folder) for folder in found.folders[depth:]] if found else []
    # Slurm may give a user's own level, uid_N, to that user.
    above = folders[2 if "uid" in place.parts else 1 :]
    try:
        return folders[0] if above and not any(folder.stat().st_uid for folder in above) else None
    except OSError:
        return None


def _is_starting(pid: int) -> bool:
    stat = read_task_stat(pid)
    return stat is not None and any(scheduler.is_starting(stat) for scheduler in SCHEDULERS.values())


class Scanner:
    """Reads each new process twice, since it is moved to its cgroup just after it is born."""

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
        new = present - self._seen
        unsure = new | (self._doubtful & present)
        # Asked first, so that one which becomes a job's between the two reads is not missed by both.
        starting = {entry for entry in unsure - new if _is_starting(int(entry[0]))}
        found = {entry: member_of(int(entry[0])) for entry in unsure}
        self._doubtful = {entry for entry in new | starting if not found[entry]}
        self._seen = present
        yield from sorted(filter(None, found.values()), key=lambda m: (m.process.start_ticks, m.process.id))
