"""Every sensor and metric. To add a sensor, write its file and name it in FILES."""

from importlib import import_module

from .base import Sensor
from .derived import FILE_SIGNALS, RANK_SIGNALS, SIGNALS

FILES = (
    "node",
    "tasks",
    "cgroup",
    "program",
    "counters",
    "remote_memory",
    "devices.gpus",
    "devices.job_gpus",
    "devices.energy",
    "devices.infiniband",
    "devices.nfs",
    "devices.lustre",
    "diagnosis.time_split",
    "diagnosis.memory",
    "diagnosis.stall",
)


def _classes_in(file: str) -> list[type[Sensor]]:
    module = import_module(f"{__package__}.{file}")
    classes = (item for item in vars(module).values() if isinstance(item, type))
    return [item for item in classes if issubclass(item, Sensor) and item.__module__ == module.__name__]


SENSOR_CLASSES = [sensor for file in FILES for sensor in _classes_in(file)]
SENSORS = {sensor.spec.name: sensor.spec for sensor in SENSOR_CLASSES}
SCOPES = {spec.scope: spec.row_scope for spec in SENSORS.values()}
METRICS = {metric.name: metric for spec in SENSORS.values() for metric in spec.metrics}
RULE_INPUTS = {
    metric.name: metric
    for spec in (*(s for s in SENSORS.values() if s.row_scope.for_rules), SIGNALS, RANK_SIGNALS, FILE_SIGNALS)
    for metric in spec.metrics
}
"""The metrics and signals that have one value for each thread."""
