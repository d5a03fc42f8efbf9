"""`agent` and `aggregator`."""

import contextlib
import os
import sys
from functools import partial
from pathlib import Path
from typing import Any

import click

from ...core import paths
from ...core.errors import UserError
from ...core.text import printable
from ..output import say, show
from . import options

_service_options = options.together(
    click.option("--config", type=options.FILE, help="A YAML file of settings; options override it."),
    click.option(
        "--system", is_flag=True,
        help=(f"Serve every user, from {paths.SYSTEM_RUNTIME}, with the settings in"
        f" {paths.SYSTEM_SETTINGS}."),
    ),
    click.option("--check", is_flag=True, help="Only check the settings, rules and keys."),
)  # fmt: skip


@click.command()
@click.option(
    "--connect", metavar="ENDPOINT",
    help="The aggregator, as tcp://HOST:PORT or ipc://PATH. [default: the local one]",
)  # fmt: skip
@click.option("--key", type=click.Path(path_type=Path), help="This node's .secret file, for tcp://.")
@options.interval("How often to record the node and its jobs. [default: 1, and 0.2 for a young job]")
@click.option("--rules", type=options.FILE, help="The rule file for jobs that bring none.")
@click.option("--act", is_flag=True, help="Repair the scheduler's jobs. By default it only advises on them.")
@click.option("--undo", is_flag=True, help="Only undo what an agent that died has left, and exit.")
@click.option("--print-spec", is_flag=True, hidden=True)
@_service_options
def agent(check: bool, undo: bool, print_spec: bool, **given: Any) -> None:
    """Run the agent as a service: it samples this node, finds Slurm's jobs, and takes those of `run`.

    It reads its settings and rules again when they change, or on SIGHUP.

    \b
    Example:
      trimtab agent --connect tcp://head:9776 --key node1.secret
    """
    import msgspec

    from ...actuators.journal import recover
    from ...core.syscalls import memfd_create
    from ...daemon.config import agent_spec, service_runtime
    from ...daemon.transport.unix import answers

    if undo:
        say(f"trimtab agent: {recover(service_runtime(system=given['system']))}")
        return
    try:
        spec = agent_spec(**given)
    except (UserError, OSError) as error:
        if not print_spec:
            raise
        spec = printable(str(error))
    if print_spec or isinstance(spec, str):
        sys.stdout.buffer.write(msgspec.msgpack.encode(spec))
        return
    if check:
        show(
            f"The agent's settings are sound: it reports to {spec.aggregator}, with"
            f" {len(spec.rules.rules)} rules."
        )
        return
    Path(spec.runtime).mkdir(exist_ok=True)
    if answers(Path(spec.runtime, paths.AGENT_DOOR)):
        raise UserError("an agent is already running; stop it, or set TRIMTAB_HOME to run another")
    # -P keeps the current folder off the import path.
    spec.reread = [sys.executable, "-P", "-m", "trimtab.clients", *sys.argv[1:], "--print-spec"]
    handed = memfd_create("trimtab-agent", inherited=True)
    os.pwrite(handed, msgspec.msgpack.encode(spec), 0)
    os.execv(sys.executable, [sys.executable, "-P", "-m", "trimtab.daemon.agent", str(handed)])


@click.command()
@click.option(
    "--listen", metavar="ENDPOINT", help="Where else agents connect: tcp://ADDRESS:PORT or ipc://PATH."
)
@click.option("--keys", type=click.Path(path_type=Path), help="The folder from `trimtab keys`, for tcp://.")
@click.option(
    "--metrics", metavar="HOST:PORT", help="Where to serve Prometheus, or off. [default: 127.0.0.1:9775]"
)
@_service_options
def aggregator(check: bool, **given: Any) -> None:
    """Run the aggregator as a service: it stores runs, answers clients, and serves /metrics.

    It reads its admins and retention again on SIGHUP, and its keys whenever they change.

    \b
    Example:
      trimtab aggregator --listen 'tcp://*:9776' --metrics 127.0.0.1:9775
    """
    import logging
    import resource

    import zmq

    from ...daemon.aggregator.exporter import serve_metrics
    from ...daemon.aggregator.live import Live
    from ...daemon.aggregator.loop import Aggregator
    from ...daemon.config import aggregator_spec
    from ...daemon.service import stop_descriptor

    logging.basicConfig(format="trimtab aggregator: %(message)s")
    reread = partial(aggregator_spec, **given)
    spec, address = reread()
    where = f"on {spec.tcp or spec.local[0]}, storing in {spec.runs}"
    if check:
        show(f"The aggregator's settings are sound: it listens {where}.")
        return
    spec.socket.parent.mkdir(exist_ok=True)
    paths.sweep(spec.socket.parent)
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    # Ingest lets go of the interpreter at each system call, and by default waits 5 ms to get it back.
    sys.setswitchinterval(0.0005)
    live, stop = Live(served=address != "off"), stop_descriptor(service=True)
    with contextlib.ExitStack() as stack:
        service = Aggregator(spec, live, stack)
        served = f", serving {serve_metrics(address, live)}" if live.served else ""
        say(f"trimtab aggregator: listening {where}{served}")
        service.run(stop, lambda: reread()[0])
    zmq.Context.instance().destroy()
