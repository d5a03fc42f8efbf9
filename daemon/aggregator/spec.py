"""All that an aggregator needs, already checked."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ...core.settings import NotifySettings


class AggregatorSpec(NamedTuple):
    """An aggregator's sockets, folders and settings."""

    local: Sequence[str]
    """The ipc:// endpoints for agents."""
    socket: Path
    """For clients."""
    runs: Path
    private: bool = False
    public: bool = False
    """Whether other users may connect to `socket`."""
    tcp: str | None = None
    keys: Path | None = None
    audit: Path | None = None
    admins: Sequence[str] = ()
    keep_seconds: float | None = None
    keep_bytes: float | None = None
    slurm: bool = False
    notify: NotifySettings | None = None
    index_file: Path | None = None
    """None for a private one, which answers no request for stored runs."""
