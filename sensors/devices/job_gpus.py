"""Which GPUs are a job's, and its use of them."""

import contextlib
import os
import re
from collections import defaultdict
from copy import deepcopy
from math import isnan, nan
from pathlib import Path
from typing import NamedTuple

from ...core import clock
from ...core.cpulist import format_cpulist
from ...core.metric import GIB, describe
from ...core.records import GpuUse, JobGpus
from ...core.scopes import JOB
from ..base import JobSensor, JobSources, Reading
from ..handles import Process
from ..schedulers.catalogue import gpus_given
from .cpu_side import CpuSide, CpuSideWatcher
from .drm import DrmClients, find_cards
from .gpus import has_nvml
from .state import Gpu

COMPUTE_FILES = ("/dev/nvidia", "/dev/kfd")
RENDER_FILES = "/dev/dri/renderD"
MAX_SCAN_SECONDS = 5.0
IDLE = 0.01
FED = 0.7
# The names of the threads that CUDA starts. Unlike a process's open files, any user may read them.
_CUDA_THREAD = re.compile(rb"cuda-EvtHandlr|cuda[0-9a-f]{11}")
_FIRST_PID_NAMESPACE = 0xEFFFFFFC


def open_gpu_files(root: Path, pids: list[int]) -> dict[str, str]:
    """Each device file, by the path of its descriptor's fdinfo."""
    found = {}
    for pid in pids:
        with contextlib.suppress(OSError), os.scandir(root / f"proc/{pid}/fd") as links:
            for link in links:
                with contextlib.suppress(OSError):
                    if (target := os.readlink(link)).startswith((*COMPUTE_FILES, RENDER_FILES)):  # noqa: PTH115
                        found[f"{root}/proc/{pid}/fdinfo/{link.name}"] = target
    return found


class Share(NamedTuple):
    """A job's part of one GPU, now."""

    gpu: Gpu
    busy: float
    memory_bytes: float
    of_power: float
    whole_device: bool = False


def share_of(gpu: Gpu, pids: set[int]) -> Share | None:
    """The processes on a GPU share its power equally, and MIG instances by their memory."""
    if not gpu.processes or not (own := [gpu.processes[pid] for pid in gpu.processes.keys() & pids]):
        return None
    alone = len(own) == len(gpu.processes)
    busy = gpu.busy if alone else min(sum(use.busy for use in own), 1)
    part = gpu.memory_size_bytes / gpu.parent.memory_size_bytes if gpu.parent else 1
    return Share(gpu, busy, sum(use.memory_bytes for use in own), part * len(own) / len(gpu.processes))


class _Account:
    """Builds the record of one GPU. What follows its last kernel counts as work only once another runs."""

    def __init__(self, gpu: Gpu) -> None:
        size = None if isnan(gpu.memory_size_bytes) else gpu.memory_size_bytes
        self.use = GpuUse(gpu.id, gpu.name, memory_bytes=size, local_cpus=format_cpulist(gpu.local_cpus))
        self._pause_seconds = 0.0
        self._waited = defaultdict[str, float](float)

    def add(self, share: Share, side: CpuSide, seconds: float) -> None:
        use, card = self.use, share.gpu.parent or share.gpu
        use.seconds += seconds
        use.whole_device |= share.whole_device
        if share.memory_bytes > (use.peak_memory_bytes or 0):
            use.peak_memory_bytes = share.memory_bytes
        if not isnan(joules := card.watts * share.of_power * seconds):
            use.energy_joules = (use.energy_joules or 0) + joules
        if card.throttled == 1:
            use.throttled_seconds += seconds
        if isnan(share.busy):
            return
        use.measured_seconds += seconds
        use.busy_seconds += share.busy * seconds
        if not use.working_seconds and share.busy < IDLE:
            return
        self._pause_seconds += seconds
        # Where other programs keep the GPU busy, the job may be waiting for the GPU.
        if side.cause and share.busy < FED and not card.busy >= FED:
            self._waited[side.cause] += (1 - share.busy) * seconds
            use.workers = max(use.workers, side.saturated_processes)
        if card.local_cpus and side.cpus and card.local_cpus.isdisjoint(side.cpus):
            use.far_seconds += seconds
        if share.busy >= IDLE:
            use.working_seconds += self._pause_seconds
            use.waited = dict(self._waited)
            self._pause_seconds = 0.0


class JobGpuUse(JobSensor):
    """Shares out what the node's sensor has read. Intel's GPUs count by client, so it reads those."""

    spec = describe("job_gpus", JOB, "steady",
        ("gpu_job_devices", "gauge", "", 8, "GPUs that the job was given or has opened"),
        ("gpu_job_busy", "counter", "seconds", 8, "Time in which its kernels ran, summed over GPUs"),
        ("gpu_job_memory", "gauge", "bytes", 64 * GIB, "GPU memory that it holds"),
        ("gpu_job_energy", "counter", "joules", 500, "Its share of its GPUs' energy"),
        may_block=True,
    )  # fmt: skip

    def __init__(self, job: JobSources) -> None:
        super().__init__(job)
        self._root = job.node.root
        self._started_at = self._read_at = self._scan_due = clock.now()
        self._files: dict[str, str] = {}
        self._clients, self._cpu_side = DrmClients(), CpuSideWatcher()
        self._accounts: dict[str, _Account] = {}
        # A restarted agent adds a record, and leaves the last one's.
        self._record = JobGpus(os.urandom(4).hex())
        self._finished: JobGpus | None = None
        """A copy that the loop may take."""

    def present(self) -> bool:
        files = (self._root / "dev/nvidiactl", self._root / "dev/kfd")
        return any(map(Path.exists, files)) or has_nvml() or bool(find_cards(self._root))

    def read(self) -> Reading:
        now, processes = clock.now(), list(self.job.tree.processes.values())
        seconds, self._read_at = now - self._read_at, now
        pids = {process.pid for process in processes}
        if now >= self._scan_due:
            # Often at first, when programs open their devices.
            self._scan_due = now + min((now - self._started_at) / 4, MAX_SCAN_SECONDS)
            self._files = open_gpu_files(self._root, sorted(pids))
        gpus = self.job.node.gpus.get() or []
        shares = self._shares(gpus, pids, seconds)
        opened = bool(shares) or self._has_opened_one()
        record = self._record
        self._count(processes, len(shares), opened=opened)
        if not record.count:
            return {}
        side = self._cpu_side.read(
            self.job.tree.threads, [pid for share in shares for pid in share.gpu.processes or ()], seconds
        )
        for share in shares:
            if share.gpu.id not in self._accounts:
                self._accounts[share.gpu.id] = _Account(share.gpu)
            self._accounts[share.gpu.id].add(share, side, seconds)
        record.seconds += seconds
        if shares or not opened:  # if not, its work goes by another PID, as under MPS
            free = sum(gpu.processes == {} and not gpu.busy >= IDLE for gpu in gpus)
            record.unopened_seconds += min(record.count - len(shares), free) * seconds
        record.gpus = [account.use for account in self._accounts.values()]
        self._finished = deepcopy(record)
        return {"job": self._row(shares)}

    def take_records(self) -> list[JobGpus]:
        return [self._finished] if self._finished else []

    def _shares(self, gpus: list[Gpu], pids: set[int], seconds: float) -> list[Share]:
        shares = [share for gpu in gpus if (share := share_of(gpu, pids))]
        if not shares and self._files and self._in_pid_namespace():
            # The driver gives the host's PIDs, so the job's own use cannot be told from the GPU's.
            held = (gpu for gpu in gpus if gpu.processes and gpu.device_file in self._files.values())
            shares = [Share(gpu, gpu.busy, gpu.memory_bytes, 1, whole_device=True) for gpu in held]
        rendering = [path for path, target in self._files.items() if target.startswith(RENDER_FILES)]
        uses = self._clients.read(rendering, seconds)
        for gpu in gpus:
            # Many programs open the display's GPU only to ask what it is.
            use = uses.get(gpu.id)
            if use and (use.busy >= IDLE or gpu.id in self._accounts):
                shares.append(Share(gpu, use.busy, use.memory_bytes, of_power=1))
        return shares

    def _in_pid_namespace(self) -> bool:
        return (self._root / "proc/self/ns/pid").stat().st_ino != _FIRST_PID_NAMESPACE

    def _has_opened_one(self) -> bool:
        return any(target.startswith(COMPUTE_FILES) for target in self._files.values()) or any(
            _CUDA_THREAD.fullmatch(thread.stat.name) for thread in self.job.tree.threads
        )

    def _count(self, processes: list[Process], in_use: int, *, opened: bool) -> None:
        record = self._record
        for process in processes:
            if process.environment:
                given = gpus_given(process.environment, self.job.record.scheduler, in_use=opened)
                record.given = max(record.given, given)
        record.count = max(record.count, record.given, in_use, int(opened))

    def _row(self, shares: list[Share]) -> list[float]:
        uses = self._record.gpus
        known = any(use.measured_seconds for use in uses) or self._record.unopened_seconds
        joules = [use.energy_joules for use in uses if use.energy_joules is not None]
        return [
            self._record.count,
            sum(use.busy_seconds for use in uses) if known else nan,
            sum(share.memory_bytes for share in shares) if shares else nan,
            sum(joules) if joules else nan,
        ]
