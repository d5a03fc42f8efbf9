"""All that an agent needs, already checked."""

import msgspec

from ...core.keys import Secret
from ...core.settings import SensorSettings
from ...rules.model import RuleBase


class AgentSpec(msgspec.Struct):
    """All that an agent is started with."""

    aggregator: str
    runtime: str
    shared_runtime: str
    rules: RuleBase
    interval_seconds: float | None = None
    sensors: dict[str, SensorSettings] = {}
    tolerances: dict[str, float] = {}
    step: str | None = None
    """For the private agent that the ranks of one Slurm step share, the id of their run."""
    service: bool = False
    public: bool = False
    """Whether it serves every user."""
    node: str | None = None
    secret: Secret | None = None
    relayed: list[str] = []
    """The aggregators that its local users may ask."""
    spool: str | None = None
    spool_bytes: int = 0
    act: bool = False
    admins: list[str] = []
    files: dict[str, tuple[int, ...]] = {}
    """Those that this was read from, each with its stamp from just before."""
    reread: list[str] = []
    """A command that prints this anew, or else a string that says what is wrong."""
