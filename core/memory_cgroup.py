"""The kernel's own records of a cgroup's memory: its limit, its peak and its OOM kills, under v1 or v2."""

from pathlib import Path

from .cgroups import locate

# v1 writes "no limit" as the largest whole number of pages in a signed 64-bit integer.
_NO_LIMIT = 2**62


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:
        return b""


class MemoryCgroup:
    """The memory cgroup that a process is in. Whatever cannot be read is None."""

    def __init__(self, pid: int, job: str | None = None, root: Path = Path("/")) -> None:
        """`job` names the cgroup of a scheduler's job, which is read in place of those below it."""
        found = locate(_read(root / f"proc/{pid}/cgroup"), _read(root / "proc/self/mountinfo"), ["memory"])
        version, names = found.get("memory", (2, []))
        self._v1 = version == 1
        # Under v2 a leaf may lack the controller; its memory is then charged to a cgroup above.
        folders = [folder for name in names if ((folder := root / name) / "memory.stat").exists()]
        own = next((index for index, folder in enumerate(folders) if folder.name == job), None)
        self.is_the_jobs = own is not None
        """Whether it counts the scheduler's job, and nothing else."""
        self._folders = folders[own or 0 :]
        self.folder = self._folders[0] if self._folders else None
        self._kills_by_folder: dict[Path, int] = {}

    @staticmethod
    def _number(path: Path) -> int | None:
        text = _read(path).strip()
        return int(text) if text.isdigit() and int(text) < _NO_LIMIT else None

    @staticmethod
    def _keyed(path: Path) -> dict[bytes, int]:
        fields = _read(path).split()
        return dict(zip(fields[::2], map(int, fields[1::2]), strict=False))

    def _limits(self) -> list[tuple[int, Path]]:
        name = "memory.limit_in_bytes" if self._v1 else "memory.max"
        return [(limit, folder) for folder in self._folders if (limit := self._number(folder / name))]

    def limit_bytes(self) -> int | None:
        """The tightest on it or above it."""
        limits = [limit for limit, _ in self._limits()]
        if self._v1 and self._folders:
            # A container does not see the cgroups above its own.
            limits.append(self._keyed(self._folders[0] / "memory.stat").get(b"hierarchical_memory_limit", 0))
        return min((limit for limit in limits if 0 < limit < _NO_LIMIT), default=None)

    def _held_and_cache(self, folder: Path) -> tuple[int, int]:
        stat = self._keyed(folder / "memory.stat")
        keys = (b"total_rss", b"total_shmem", b"total_cache") if self._v1 else (b"anon", b"shmem", b"file")
        anonymous, shared, files = (stat.get(key, 0) for key in keys)
        return anonymous + shared, files - shared + stat.get(b"slab_reclaimable", 0)

    def room_bytes(self) -> int | None:
        """How much more it can hold before a limit is reached, if all its file cache is given up."""
        return min((limit - self._held_and_cache(at)[0] for limit, at in self._limits()), default=None)

    def peak_bytes(self) -> int | None:
        """With its file cache. v2 has kept it since Linux 5.19."""
        name = "memory.max_usage_in_bytes" if self._v1 else "memory.peak"
        return self._number(self._folders[0] / name) if self._folders else None

    def held_and_cache_bytes(self) -> tuple[int, int]:
        """What only swap can free, and what the kernel can drop."""
        return self._held_and_cache(self._folders[0]) if self._folders else (0, 0)

    def oom_kills(self) -> int:
        """Of its processes, whether for its own limit or the node's. It never goes down."""
        if self._folders:
            top, name = self._folders[0], "memory.oom_control" if self._v1 else "memory.events"
            # v1 counts a kill only in the victim's own cgroup, which goes when its step ends.
            for path in top.rglob(name) if self._v1 and self.is_the_jobs else [top / name]:
                if kills := self._keyed(path).get(b"oom_kill"):
                    self._kills_by_folder[path] = kills
        return sum(self._kills_by_folder.values())
