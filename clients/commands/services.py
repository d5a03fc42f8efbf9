"""`agent` and `aggregator`."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ...core import paths
from ...core.errors import UserError, suggest
from ..output import say
from . import options

if TYPE_CHECKING:
    from ...core.settings import Settings

_config = click.option("--config", type=options.FILE, help="A YAML file of settings; options override it.")


def _settings(path: Path | None) -> "Settings":
    import msgspec

    from ...core.catalogue import SENSORS
    from ...core.settings import Settings
    from ...core.yamlfile import read_yaml

    if path is None:
        return Settings()
    entry = read_yaml(path)
    try:
        settings = msgspec.convert(entry.plain(), Settings, strict=False)
    except msgspec.ValidationError as error:
        raise UserError(f"{path}: {error}; docs/services.md lists the settings") from None
    for name in settings.agent.sensors:
        if name not in SENSORS:
            raise UserError(f"{path}: '{name}' is no sensor; {suggest(name, SENSORS)}")
    if settings.agent.rules:
        settings.agent.rules = str(path.parent / settings.agent.rules)
    return settings


@click.command()
@click.option(
    "--connect", metavar="ENDPOINT", help="The aggregator's ipc:// socket. [default: the local one]"
)
@options.interval("How often to record the node and its jobs. [default: 1, and 0.2 for a young job]")
@click.option("--rules", type=options.FILE, help="The rule file for jobs that bring none.")
@_config
def agent(connect: str | None, interval: float | None, rules: Path | None, config: Path | None) -> None:
    """Run the agent as a service: it samples this node, and takes the jobs of `run` and `watch`.

    It reads its rule file again when that changes, or on SIGHUP.

    \b
    Example:
      trimtab agent --interval 1
    """
    import msgspec

    from ...core.catalogue import METRICS
    from ...core.tolerances import parse_tolerances
    from ...daemon import sockets
    from ...daemon.agent.agent import AgentSpec
    from ...daemon.agent.reload import stamp_of
    from ...rules.loader import load_live_rules
    from ...rules.shipped import SHIPPED

    settings, runtime = _settings(config).agent, paths.runtime_folder()
    asked = settings.tolerance if isinstance(settings.tolerance, dict) else {"": settings.tolerance}
    rules_file = (rules or Path(settings.rules or SHIPPED)).absolute()
    spec = AgentSpec(
        control=sockets.service_endpoint(runtime, "agent"),
        aggregator=connect or settings.connect or sockets.service_endpoint(runtime, "aggregator"),
        runtime=str(runtime),
        shared_runtime=str(paths.user_runtime_folder()),
        rules_file=str(rules_file),
        rules_stamp=stamp_of(rules_file),
        rules=load_live_rules(rules_file),
        interval_seconds=interval or settings.interval,
        sensors=settings.sensors,
        tolerances=parse_tolerances([f"{metric}={share}" for metric, share in asked.items()], METRICS),
    )
    sockets.socket_path(spec.aggregator)
    if sockets.listening(spec.control):
        raise UserError("an agent is already running; stop it, or set TRIMTAB_HOME to run another")
    handed = os.memfd_create("trimtab-agent", 0)
    os.pwrite(handed, msgspec.msgpack.encode(spec), 0)
    # -P keeps the current folder off the import path.
    os.execv(sys.executable, [sys.executable, "-P", "-m", "trimtab.daemon.agent", str(handed)])


@click.command()
@click.option("--listen", metavar="ENDPOINT", help="An ipc:// socket for agents. [default: the local one]")
@click.option(
    "--metrics", metavar="HOST:PORT", help="Where to serve Prometheus, or off. [default: 127.0.0.1:9775]"
)
@_config
def aggregator(listen: str | None, metrics: str | None, config: Path | None) -> None:
    """Run the aggregator as a service: it stores runs, and serves /metrics.

    \b
    Example:
      trimtab aggregator --metrics 127.0.0.1:9775
    """
    import logging

    import zmq

    from ...daemon import sockets
    from ...daemon.aggregator.exporter import serve_metrics
    from ...daemon.aggregator.live import Live
    from ...daemon.aggregator.loop import run_aggregator

    logging.basicConfig(format="trimtab aggregator: %(message)s")
    settings, runtime = _settings(config).aggregator, paths.runtime_folder()
    endpoint = listen or settings.listen or sockets.service_endpoint(runtime, "aggregator")
    address = metrics or settings.metrics
    live = Live(served=address != "off")

    def ready() -> None:
        served = "" if address == "off" else f", serving {serve_metrics(address, live)}"
        say(f"trimtab aggregator: listening on {endpoint}, storing in {paths.runs_folder()}{served}")

    sockets.sweep(runtime)
    endpoints = [endpoint, sockets.own_endpoint(runtime, "aggregator", os.getpid())]
    run_aggregator(
        endpoints, paths.runs_folder(), live, sockets.stop_descriptor(), private=False, ready=ready
    )
    zmq.Context.instance().destroy()
