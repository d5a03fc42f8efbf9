"""Every detector, by the name of its file. Each file has a function `detect`."""

from functools import cache
from importlib import import_module

from .base import Detector

DETECTORS = (
    "bottlenecks",
    "efficiency",
    "gpus",
    "hangs",
    "io",
    "lost_time",
    "memory",
    "narrow_ranks",
    "scheduler",
    "unobserved",
)


@cache
def detectors() -> dict[str, Detector]:
    return {name: import_module(f"{__package__}.{name}").detect for name in DETECTORS}
