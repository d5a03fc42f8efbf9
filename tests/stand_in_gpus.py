"""NVIDIA GPUs that are not there: the stand-in for the driver's library, and the file that it serves."""

import os
from pathlib import Path
from typing import NamedTuple

NO_PERMISSION, LOST, HANGS = 4, 15, -1
SOURCE = Path(__file__).with_name("programs") / "nvml.c"
FLAGS = ("-shared", "-fPIC", "-Wl,-soname,libnvidia-ml.so.1")


class Device(NamedTuple):
    parent: int = -1
    uuid: str = ""
    percent: int = 0
    used_mib: int = 0
    reserved_mib: int = 0
    total_mib: int = 16384
    milliwatts: int = 100_000
    throttling: int = 0
    error: int = 0


class Process(NamedTuple):
    device: int
    pid: int
    graphics: int = 0
    mib: int = 1000
    percent: int = 0


def serve(devices, processes=(), init_error=0):
    named = [device._replace(uuid=device.uuid or f"GPU-{i}") for i, device in enumerate(devices)]
    rows = [("init", init_error), *(("device", *d) for d in named), *(("process", *p) for p in processes)]
    draft = Path(os.environ["NVML_STATE"] + ".draft")
    draft.write_text("".join(" ".join(map(str, row)) + "\n" for row in rows))
    draft.replace(os.environ["NVML_STATE"])
