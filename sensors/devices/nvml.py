"""NVIDIA's GPUs, through NVML. This is imported only where the driver's library is installed."""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from math import nan
from typing import Any

import pynvml

from ...core import clock
from .state import Gpu, ProcessUse

# Listing is slow, and GPUs and MIG instances seldom come or go.
LIST_SECONDS = 60.0
# Power, heat or a hardware fault. The other reasons are idleness and a chosen clock.
_THROTTLING = (
    pynvml.nvmlClocksThrottleReasonSwPowerCap
    | pynvml.nvmlClocksThrottleReasonHwSlowdown
    | pynvml.nvmlClocksThrottleReasonSwThermalSlowdown
    | pynvml.nvmlClocksThrottleReasonHwThermalSlowdown
    | pynvml.nvmlClocksThrottleReasonHwPowerBrakeSlowdown
)
_LASTING_ERRORS = (pynvml.NVML_ERROR_NOT_SUPPORTED, pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)


def _code(error: Any) -> int:
    return error.value


class _Device:
    """One NVML handle, of a GPU or of a MIG instance."""

    def __init__(self, handle: Any) -> None:
        self._handle = handle
        self._unsupported: set[Callable[..., Any]] = set()
        self._sampled_us = 0
        self._identity = Gpu(pynvml.nvmlDeviceGetUUID(handle), pynvml.nvmlDeviceGetName(handle))
        self._instances: list[_Device] = []

    @classmethod
    def of_index(cls, index: int) -> "_Device":
        device = cls(pynvml.nvmlDeviceGetHandleByIndex(index))
        if pci := device._ask(pynvml.nvmlDeviceGetPciInfo):
            device._identity.bus = f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}.0"
        if (minor := device._ask(pynvml.nvmlDeviceGetMinorNumber)) is not None:
            device._identity.device_file = f"/dev/nvidia{minor}"
        modes = device._ask(pynvml.nvmlDeviceGetMigMode)
        if modes and modes[0] == pynvml.NVML_DEVICE_MIG_ENABLE:
            for slot in range(device._ask(pynvml.nvmlDeviceGetMaxMigDeviceCount) or 0):
                with contextlib.suppress(pynvml.NVMLError):  # the slot is empty, or another user's
                    device._instances.append(
                        cls(pynvml.nvmlDeviceGetMigDeviceHandleByIndex(device._handle, slot))
                    )
        return device

    def _ask(self, query: Callable[..., Any], *arguments: int) -> Any:
        """None if it is not supported or not allowed. A GPU that is lost raises."""
        if query in self._unsupported:
            return None
        try:
            return query(self._handle, *arguments)
        except pynvml.NVMLError as error:
            if _code(error) == pynvml.NVML_ERROR_GPU_IS_LOST:
                raise
            if _code(error) in _LASTING_ERRORS:
                self._unsupported.add(query)
            return None

    def _number(self, unit: float, query: Callable[..., Any], *arguments: int) -> float:
        return nan if (value := self._ask(query, *arguments)) is None else value * unit

    def read(self) -> list[Gpu]:
        """The GPU, and then its instances."""
        gpu = self._read_memory()
        if rates := self._ask(pynvml.nvmlDeviceGetUtilizationRates):
            gpu.busy = rates.gpu / 100
        gpu.watts = self._number(1e-3, pynvml.nvmlDeviceGetPowerUsage)
        gpu.joules = self._number(1e-3, pynvml.nvmlDeviceGetTotalEnergyConsumption)
        gpu.clock_hertz = self._number(1e6, pynvml.nvmlDeviceGetClockInfo, pynvml.NVML_CLOCK_SM)
        if (reasons := self._ask(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons)) is not None:
            gpu.throttled = float(bool(reasons & _THROTTLING))
        if not self._instances:
            gpu.processes = self._read_processes()
        parts = [
            replace(instance._read_memory(), processes=instance._read_processes(), parent=gpu, bus=gpu.bus)
            for instance in self._instances
        ]
        return [gpu, *parts]

    def _read_memory(self) -> Gpu:
        own = self._identity
        gpu = Gpu(own.id, own.name, own.bus, own.device_file)
        # The first version counts what the driver has reserved as used, which nvidia-smi does not.
        memory = self._ask(_memory_without_reserve) or self._ask(pynvml.nvmlDeviceGetMemoryInfo)
        if memory:
            gpu.memory_bytes, gpu.memory_size_bytes = memory.used, memory.total
        return gpu

    def _read_processes(self) -> dict[int, ProcessUse] | None:
        if (computing := self._ask(pynvml.nvmlDeviceGetComputeRunningProcesses)) is None:
            return None
        listed = [*computing, *(self._ask(pynvml.nvmlDeviceGetGraphicsRunningProcesses) or ())]
        memory = {entry.pid: nan if entry.usedGpuMemory is None else entry.usedGpuMemory for entry in listed}
        busy = self._read_shares() if len(memory) > 1 else None
        return {
            pid: ProcessUse(size, nan if busy is None else busy.get(pid, 0.0)) for pid, size in memory.items()
        }

    def _read_shares(self) -> dict[int, float] | None:
        """Each process's mean use since the last call. Idle ones are left out."""
        if (samples := self._ask(_process_samples, self._sampled_us)) is None:
            return None
        by_pid: dict[int, list[int]] = {}
        for sample in samples:
            by_pid.setdefault(sample.pid, []).append(sample.smUtil)
            self._sampled_us = max(self._sampled_us, sample.timeStamp)
        return {pid: sum(percents) / len(percents) / 100 for pid, percents in by_pid.items()}


def _memory_without_reserve(handle: Any) -> Any:
    return pynvml.nvmlDeviceGetMemoryInfo(handle, pynvml.nvmlMemory_v2)


def _process_samples(handle: Any, since_us: int) -> list[Any]:
    try:
        return pynvml.nvmlDeviceGetProcessUtilization(handle, since_us)
    except pynvml.NVMLError as error:
        if _code(error) == pynvml.NVML_ERROR_NOT_FOUND:
            return []
        raise


class Nvml:
    """Every NVIDIA GPU that this process may use. Any call can hang."""

    def __init__(self) -> None:
        self.problem = ""
        """Why some or all could not be read."""
        self._started = False
        self._devices: list[_Device] = []
        self._list_due = 0.0

    def read(self) -> list[Gpu]:
        if clock.now() >= self._list_due:
            self._list()
        gpus = []
        for device in self._devices:
            try:
                gpus += device.read()
            except pynvml.NVMLError as error:
                self.problem = str(error)
        return gpus

    def close(self) -> None:
        if self._started:
            pynvml.nvmlShutdown()

    def _list(self) -> None:
        self._list_due = clock.now() + LIST_SECONDS
        self._devices, self.problem = [], ""
        try:
            if not self._started:
                pynvml.nvmlInit()
                self._started = True
            count = pynvml.nvmlDeviceGetCount()
        except pynvml.NVMLError as error:
            self.problem = str(error)
            return
        for index in range(count):
            try:
                self._devices.append(_Device.of_index(index))
            except pynvml.NVMLError as error:
                self.problem = str(error)
