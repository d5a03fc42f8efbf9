"""`stacks`."""

import click

from ..output import say, show, show_json
from . import options


@click.command()
@options.job()
@click.option("--all", "everything", is_flag=True, help="Also libraries' idle threads, and every frame.")
@options.as_json
def stacks(job: str, everything: bool, as_json: bool) -> None:
    """Show where each process and rank of a live job is now, without stopping it.

    Alike stacks are grouped, across ranks and nodes, and the smallest group comes first.
    The innermost frame is at the top, and > marks the program's own code.

    \b
    Example:
      trimtab stacks last
    """
    from ...reports.run.stacks import grouped, stack_lines, stacks_json
    from ..remote import find_job
    from ..stacks import read_stacks

    by_node, silent = read_stacks(find_job(job))
    groups = grouped(by_node)
    if as_json:
        show_json(stacks_json(groups))
    else:
        show(*stack_lines(groups, nodes=len(by_node) > 1, everything=everything))
    say(*dict.fromkeys(note for found in by_node.values() for note in found.notes))
    say(*(f"{node} did not answer." for node in silent))
