"""`keys make`, `keys list`, `keys rotate` and `keys revoke`."""

from pathlib import Path

import click

from ...core import paths
from ...core.text import counted
from ..output import say, show, show_json, show_table
from . import options

_folder_options = options.together(
    click.option(
        "--keys", "folder", type=click.Path(file_okay=False, path_type=Path),
        help="The aggregator's folder of keys. [default: ~/.config/trimtab/keys]",
    ),
    click.option("--system", is_flag=True, help=f"Use {paths.keys_folder(system=True)}."),
    options.as_json,
)  # fmt: skip


@click.group()
def keys() -> None:
    """Make, list, rotate and revoke the keys that agents need to connect over TCP.

    \b
    Example:
      trimtab keys make --system node1 node2
      trimtab keys make --system --login login1
    """


@keys.command()
@click.argument("nodes", metavar="NODE...", nargs=-1, required=True)
@click.option("--login", is_flag=True, help="For a login node, which may vouch for any user's requests.")
@_folder_options
def make(nodes: tuple[str, ...], login: bool, folder: Path | None, system: bool, as_json: bool) -> None:
    """Make and allow a key for each node. The first time, this also makes the aggregator's own.

    \b
    Example:
      trimtab keys make --system node1 node2
    """
    from ...core.keys import make_keys

    made = make_keys(folder or paths.keys_folder(system=system), list(nodes), "login" if login else "agent")
    if as_json:
        show_json([str(path) for path in made])
    else:
        show(
            *(f"Made {path}" for path in made),
            "Move each node's file to that node. The aggregator's stays here.",
        )


@keys.command("list")
@_folder_options
def list_keys(folder: Path | None, system: bool, as_json: bool) -> None:
    """List the allowed keys. No secret is shown.

    \b
    Example:
      trimtab keys list --system
    """
    import msgspec

    from ...core.keys import allowed_keys

    found, problems = allowed_keys(folder := folder or paths.keys_folder(system=system))
    for problem in problems:
        say(f"trimtab: {problem}")
    if as_json:
        show_json(msgspec.to_builtins(found))
    elif found:
        show_table(["NODE", "ROLE", "PUBLIC KEY"], map(msgspec.structs.astuple, found))
    else:
        say(f"No keys that you can read are in {folder}. Make one with `trimtab keys make NODE`.")


@keys.command()
@click.argument("nodes", metavar="NODE...", nargs=-1, required=True)
@_folder_options
def rotate(nodes: tuple[str, ...], folder: Path | None, system: bool, as_json: bool) -> None:
    """Make a new key for each node. Its old one is allowed too, until `keys revoke --old`.

    An agent changes to the new key as soon as its file is replaced.

    \b
    Example:
      trimtab keys rotate --system node1 node2
    """
    from ...core.keys import rotate_keys

    made = rotate_keys(folder or paths.keys_folder(system=system), list(nodes))
    if as_json:
        show_json([str(path) for path in made])
    else:
        show(
            *(f"Made {path}" for path in made),
            "Move each over the old file on its node. Then run `trimtab keys revoke --old` for them.",
        )


@keys.command()
@click.argument("nodes", metavar="NODE...", nargs=-1, required=True)
@click.option("--old", is_flag=True, help="Only the keys that `keys rotate` has replaced.")
@_folder_options
def revoke(nodes: tuple[str, ...], old: bool, folder: Path | None, system: bool, as_json: bool) -> None:
    """Revoke nodes' keys. A running aggregator drops their connections within a second.

    \b
    Example:
      trimtab keys revoke --system node2
    """
    from ...core.keys import revoke_keys

    revoke_keys(folder or paths.keys_folder(system=system), list(nodes), only_old=old)
    if as_json:
        show_json(sorted(set(nodes)))
    else:
        show(f"Revoked {counted(len(set(nodes)), 'old key' if old else 'key')}.")
