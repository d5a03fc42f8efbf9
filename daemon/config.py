"""From a settings file and the command line to all that each service needs. Every mistake is found here."""

import os
import re
from pathlib import Path

import msgspec

from ..core import paths
from ..core.errors import UserError, suggest
from ..core.keys import NAME_PATTERN, read_secret
from ..core.settings import Settings
from ..core.tolerances import parse_tolerances
from ..core.yamlfile import read_yaml, with_point
from ..rules.loader import load_live_rules
from ..rules.shipped import SHIPPED
from ..sensors.catalogue import METRICS, SENSORS
from .agent.reload import stamp_of
from .agent.spec import AgentSpec
from .aggregator.spec import AggregatorSpec
from .transport.zeromq import is_tcp

_SWITCHES = {"yes": "true", "on": "true", "no": "false", "off": "false"}


def settings_file(config: Path | None, *, system: bool) -> Path | None:
    return config or (paths.SYSTEM_SETTINGS if system and paths.SYSTEM_SETTINGS.exists() else None)


def _respelled(name: str, value: object) -> object:
    """YAML's other words for true and false, any letter case in a keyword, and decimal commas."""
    if name == "texts":
        return value
    if isinstance(value, dict):
        return {key: _respelled(key, inner) for key, inner in value.items()}
    if not isinstance(value, str) or name == "admins":  # whose commas part uids
        return value
    if name == "digest":
        return value.lower()
    if name in ("act", "enabled", "reduce", "slurm", "dry_run"):
        return _SWITCHES.get(value.lower(), value.lower())
    return with_point(value)


def read_settings(path: Path | None) -> Settings:
    """Its paths are made absolute."""
    if path is None:
        return Settings()
    try:
        settings = msgspec.convert(_respelled("", read_yaml(path).plain()), Settings, strict=False)
    except msgspec.ValidationError as error:
        raise UserError(f"{path}: {error}; systemd/trimtab.yaml shows every setting") from None
    for name in settings.agent.sensors:
        if name not in SENSORS:
            raise UserError(f"{path}: '{name}' is no sensor; {suggest(name, SENSORS)}")
    if settings.agent.node and not re.fullmatch(NAME_PATTERN, settings.agent.node):
        raise UserError(f"{path}: '{settings.agent.node}' is no name for a node; give its host name")
    for section, name in ((settings.agent, "rules"), (settings.agent, "key"), (settings.aggregator, "keys")):
        if value := getattr(section, name):
            setattr(section, name, str(path.absolute().parent / value))
    if settings.aggregator.metrics.lower() == "off":
        settings.aggregator.metrics = "off"
    if (notify := settings.aggregator.notify) and not (notify.mail or notify.webhook or notify.dry_run):
        raise UserError(f"{path}: notify has no way to send; give it mail, webhook or dry_run")
    return settings


def _listed(value: str | list[str]) -> list[str]:
    return [
        word
        for text in ([value] if isinstance(value, str) else value)
        for word in text.replace(",", " ").split()
    ]


def service_runtime(*, system: bool) -> Path:
    return (
        Path(os.environ.get("TRIMTAB_SERVICE") or paths.SYSTEM_RUNTIME) if system else paths.runtime_folder()
    )


def agent_spec(
    config: Path | None, system: bool, connect: str | None = None, key: Path | None = None,
    interval: float | None = None, rules: Path | None = None, act: bool = False,
) -> AgentSpec:  # fmt: skip
    config = settings_file(config, system=system)
    files = {str(config.absolute()): stamp_of(config)} if config else {}
    settings, runtime = read_settings(config), service_runtime(system=system)
    own, node = settings.agent, settings.agent.node or paths.host_name()
    rules = (rules or Path(own.rules or SHIPPED)).absolute()
    files[str(rules)] = stamp_of(rules)
    aggregator = connect or own.connect or f"ipc://{runtime / paths.AGGREGATOR_SOCKET}"
    others, secret = [endpoint for endpoint in _listed(own.others) if endpoint != aggregator], None
    if [endpoint for endpoint in (aggregator, *others) if is_tcp(endpoint)]:
        default = paths.keys_folder(system=system) / f"{node.partition('.')[0]}.secret"
        key = (key or Path(own.key or default)).absolute()
        files[str(key)] = stamp_of(key)
        secret = read_secret(key)
    asked = own.tolerance if isinstance(own.tolerance, dict) else {"": own.tolerance}
    # On its own machine, clients go straight to the aggregator's door.
    relayed = [aggregator] * is_tcp(aggregator) + others
    return AgentSpec(
        aggregator,
        str(runtime),
        str(runtime if system else paths.user_runtime_folder()),
        load_live_rules(rules),
        interval or own.interval,
        own.sensors,
        parse_tolerances([f"{metric}={share}" for metric, share in asked.items()], METRICS),
        service=True,
        public=system,
        node=node,
        secret=secret,
        relayed=relayed,
        spool=str(paths.state_folder(system=system) / "spool" / node),
        spool_bytes=int(own.spool_mib * 2**20),
        act=act or own.act,
        admins=_listed(settings.admins),
        files=files,
    )


def aggregator_spec(
    config: Path | None, system: bool, listen: str | None = None, keys: Path | None = None,
    metrics: str | None = None,
) -> tuple[AggregatorSpec, str]:  # fmt: skip
    """With the address for Prometheus."""
    from .aggregator.auth import check_keys
    from .aggregator.exporter import parse_address
    from .aggregator.index import INDEX_FILE

    settings, runtime = read_settings(settings_file(config, system=system)), service_runtime(system=system)
    own, state = settings.aggregator, paths.state_folder(system=system)
    local = f"ipc://{runtime / paths.AGGREGATOR_SOCKET}"
    endpoint, address = listen or own.listen or local, metrics or own.metrics
    keys = keys or Path(own.keys or paths.keys_folder(system=system))
    if tcp := is_tcp(endpoint):
        check_keys(endpoint, keys)
    if address != "off":
        parse_address(address)
    spec = AggregatorSpec(
        [local if tcp else endpoint],
        runtime / f"aggregator-{os.getpid()}.sock",
        state / "runs",
        public=system,
        tcp=endpoint if tcp else None,
        keys=keys,
        audit=state / "audit.log",
        admins=_listed(settings.admins),
        keep_seconds=own.keep_days and own.keep_days * 86400,
        keep_bytes=own.keep_gib and own.keep_gib * 2**30,
        slurm=system and own.slurm,
        notify=own.notify,
        index_file=(state if system else runtime) / INDEX_FILE,
    )
    return spec, address
