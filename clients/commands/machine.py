"""`topology`, `metrics`, `doctor` and `completion`."""

from pathlib import Path

import click

from ...core.cpulist import format_cpulist
from ...core.text import counted
from ..output import show, show_json, show_table
from . import options


@click.command()
@click.option(
    "--sysroot", default="/", type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Read DIRECTORY/sys, a copy from another machine.",
)  # fmt: skip
@options.as_json
def topology(sysroot: Path, as_json: bool) -> None:
    """Show the cores, sockets, L3 caches and NUMA nodes of the online CPUs.

    \b
    Example:
      trimtab topology --json
    """
    import msgspec

    from ...core.topology import read_topology

    found = read_topology(sysroot)
    fields = ("core", "socket", "node", "l3")
    counts = {"cpus": len(found.cpus)} | {
        f"{field}s": len({getattr(place, field) for place in found.cpus.values()} - {None})
        for field in fields
    }
    hybrid = len(found.kinds) > 1
    if as_json:
        described = {"online": list(found.cpus), "counts": counts, "cpus": msgspec.to_builtins(found.cpus)}
        show_json(described | ({"cpu_kinds": found.kinds} if hybrid else {}))
        return
    show(", ".join(map(counted, counts.values(), ("CPU", "core", "socket", "NUMA node", "L3 cache"))))
    if hybrid:
        show("Kinds of core, from slowest to fastest: " + "; ".join(map(format_cpulist, found.kinds)))
    rows = ([cpu, *msgspec.structs.astuple(place)] for cpu, place in found.cpus.items())
    show_table(["CPU", *map(str.upper, fields)], rows)


@click.command()
@options.as_json
def metrics(as_json: bool) -> None:
    """List every metric with its sensor, and the signals derived for the rules.

    \b
    Example:
      trimtab metrics | grep cgroup
    """
    import msgspec

    from ...sensors.catalogue import METRICS
    from ...sensors.derived import FILE_SIGNALS, RANK_SIGNALS, SIGNALS

    listed = [*METRICS.values(), *SIGNALS.metrics, *RANK_SIGNALS.metrics, *FILE_SIGNALS.metrics]
    if as_json:
        show_json(msgspec.to_builtins(listed))
    else:
        rows = (
            [m.name, m.sensor, m.scope, f"{m.unit}/s" if m.kind == "counter" else m.unit or None, m.help]
            for m in listed
        )
        show_table(["METRIC", "SENSOR", "SCOPE", "UNIT", "MEANING"], rows)


@click.command()
@click.option("--config", type=options.FILE, help="Check this settings file too.")
@options.as_json
def doctor(config: Path | None, as_json: bool) -> None:
    """Say what trimtab can and cannot sense or steer on this node, and why.

    \b
    Example:
      trimtab doctor
    """
    from ..doctor import examine

    checks = examine(config)
    if as_json:
        show_json([check._asdict() for check in checks])
    else:
        rows = ([check.area, check.name, "yes" if check.ok else "no", check.why] for check in checks)
        show_table(["AREA", "WHAT", "WORKS", "WHY"], rows, cut=False)


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"], case_sensitive=False))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that completes commands, options and ids in a shell.

    \b
    Example:
      eval "$(trimtab completion bash)"
    """
    from click.shell_completion import shell_complete

    shell_complete(context.find_root().command, {}, "trimtab", "_TRIMTAB_COMPLETE", f"{shell}_source")
