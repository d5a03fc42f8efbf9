"""The command line, the terminal view and the reports. From Python: `connect` and `open_run`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..core.errors import UserError
    from .client import connect
    from .stored import open_run

__all__ = ["UserError", "connect", "open_run"]
# Loaded on first use, since every command starts in this package.
_HOMES = {"UserError": "..core.errors", "connect": ".client", "open_run": ".stored"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    return getattr(import_module(_HOMES[name], __name__), name)
