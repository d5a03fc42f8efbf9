"""Every actuator. A new one is a file in this folder, and a line here."""

from pkgutil import resolve_name
from typing import Any

from .base import Actuator

CLASSES = (
    "pin:Pin",
    "spin:StopSpin",
    "threads:ShrinkTeams",
    "blas:LimitBlas",
    "slice:TakeTurns",
    "fadvise:Prefetch",
    "fadvise:NoReadahead",
    "fadvise:DropBehind",
)
_TYPES: list[type[Actuator[Any]]] = [resolve_name(f"{__package__}.{name}") for name in CLASSES]
ACTUATORS = {kind.spec.name: kind for kind in _TYPES}
"""Besides these, each of a program's own knobs is an actuator, named 'knob.NAME'."""
JOB_ACTUATORS = tuple(name for name, kind in ACTUATORS.items() if kind.spec.scope == "job")
FILE_ACTUATORS = tuple(name for name, kind in ACTUATORS.items() if kind.spec.scope == "file")
SETTINGS = {kind.spec.setting: kind.spec for kind in _TYPES if kind.spec.setting and kind.spec.does}
"""What `trimtab set` takes. Where actuators share a setting, one says what it `does`."""
SIGNALS = {
    *(f"helped_{name}" for name in JOB_ACTUATORS),
    *(kind.spec.ability for kind in _TYPES if kind.spec.ability),
}
"""What the controller tells the rules about the actuators."""
