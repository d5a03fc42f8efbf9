"""The services' settings. One file may hold both sections."""

from pathlib import Path
from typing import Annotated, Literal, get_args

import msgspec

from .errors import UserError

MIN_INTERVAL_SECONDS = 0.02
MAX_INTERVAL_SECONDS = 3600.0
MAX_WINDOW_SAMPLES = 600
MAX_FILE_BYTES = 2**20

Interval = Annotated[float, msgspec.Meta(ge=MIN_INTERVAL_SECONDS, le=MAX_INTERVAL_SECONDS)]
Reducer = Literal["mean", "min", "max", "count"]
NoticeKind = Literal["hung", "idle", "memory_growth", "digest"]
Weekday = Literal["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]
WEEKDAYS = get_args(Weekday)


class SensorSettings(msgspec.Struct, forbid_unknown_fields=True, frozen=True):
    """Whether one sensor is read, how often, and how it is smoothed."""

    enabled: bool = True
    interval: Interval | None = None
    """Seconds. None follows the job's or the agent's interval, at the sensor's pace."""
    window: Annotated[int, msgspec.Meta(ge=1, le=MAX_WINDOW_SAMPLES)] = 1
    """How many samples each recorded value is reduced over."""
    reduce: Reducer = "mean"


class AgentSettings(msgspec.Struct, forbid_unknown_fields=True):
    """The agent's part of the settings file."""

    connect: str | None = None
    interval: Interval | None = None
    rules: str | None = None
    sensors: dict[str, SensorSettings] = {}
    tolerance: float | str | dict[str, float | str] = {}
    """One share, or one for each metric."""
    key: str | None = None
    node: str | None = None
    others: str | list[str] = []
    """More aggregators, for this node's users to ask."""
    act: bool = False
    spool_mib: Annotated[float, msgspec.Meta(ge=0.05, le=2**16)] = 256


class NotifySettings(msgspec.Struct, forbid_unknown_fields=True):
    """How and when jobs' owners are told. systemd/trimtab.yaml explains each field."""

    mail: Annotated[str, msgspec.Meta(pattern=r"^[\w.-]+(:\d{1,5})?$")] | None = None
    sender: Annotated[str, msgspec.Meta(pattern=r"^[ -~]+$")] = "trimtab"
    domain: Annotated[str, msgspec.Meta(pattern=r"^[\w.-]*$")] = ""
    webhook: Annotated[str, msgspec.Meta(pattern=r"^https?://\S+$")] | None = None
    dry_run: bool = False
    about: tuple[Literal["hung", "idle", "memory_growth"], ...] = ("hung", "idle", "memory_growth")
    idle_minutes: Annotated[float, msgspec.Meta(gt=0, le=1e6)] = 30
    per_user_per_day: Annotated[int, msgspec.Meta(ge=0)] = 5
    digest: Weekday | Literal["off"] = "off"
    digest_hours: Annotated[float, msgspec.Meta(ge=0)] = 10
    texts: dict[NoticeKind, str] = {}


class AggregatorSettings(msgspec.Struct, forbid_unknown_fields=True):
    """The aggregator's part of the settings file."""

    listen: str | None = None
    metrics: str = "127.0.0.1:9775"
    keys: str | None = None
    keep_days: Annotated[float, msgspec.Meta(gt=0, le=1e6)] | None = None
    keep_gib: Annotated[float, msgspec.Meta(gt=0, le=1e9)] | None = None
    slurm: bool = True
    notify: NotifySettings | None = None


class Settings(msgspec.Struct, forbid_unknown_fields=True):
    """The services' settings file."""

    admins: str | list[str] = []
    agent: AgentSettings = msgspec.field(default_factory=AgentSettings)
    aggregator: AggregatorSettings = msgspec.field(default_factory=AggregatorSettings)


def read_small_file(path: Path) -> bytes:
    """A settings or rule file."""
    with path.open("rb") as file:
        data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise UserError(f"{path} is larger than the limit of 1 MiB; check that it is the right file")
    return data
