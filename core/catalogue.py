"""Forwards the names that have moved, until their importers have been changed."""

from importlib import import_module
from typing import Any

from .metric import Metric, SensorSpec

__all__ = ["Metric", "SensorSpec"]


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    module = "catalogue" if name in ("SENSORS", "METRICS", "RULE_INPUTS") else "derived"
    return getattr(import_module(f"trimtab.sensors.{module}"), name)
