"""One change to how a command starts, and what several come to together."""

import re
from collections.abc import Iterable, Mapping, Sequence

import msgspec

from ...control.advice import Next
from ...control.cures.command_line import with_launcher_options, without_variables
from .stored import LIST_VARIABLES


class StartChange(msgspec.Struct, frozen=True, omit_defaults=True):
    """Something that `tune` may try."""

    name: str
    slots: tuple[str, ...]
    """What it decides. Two changes that share a slot exclude each other."""
    urgent: bool = False
    """Whether the first run points to it."""
    threads: bool = False
    """Whether it changes a number of threads or ranks, and so can move rounding."""
    set: dict[str, str] = {}
    """A list such as LD_PRELOAD is added to."""
    unset: tuple[str, ...] = ()
    argv: tuple[str, ...] = ()
    """Another command line altogether."""
    launcher: tuple[str, ...] = ()
    replaced: str = ""
    """Options for mpirun or srun, and a pattern for those that give way to them."""
    levels: dict[str, str] = {}
    """For the command's placeholders."""

    def excludes(self, other: "StartChange") -> bool:
        return not frozenset(self.slots).isdisjoint(other.slots)


def filled_in(argv: Sequence[str], levels: Mapping[str, str]) -> list[str]:
    """Braces around anything but a factor's name are the command's own."""
    return [re.sub(r"\{(\w+)\}", lambda found: levels.get(found[1], found[0]), word) for word in argv]


def _extended(old: str, new: str) -> str:
    """Each entry replaces an older one for the same tunable."""
    entries = {entry.partition("=")[0]: entry for entry in f"{old}:{new}".split(":") if entry}
    return ":".join(entries.values())


def start_of(
    changes: Iterable[StartChange],
    argv: Sequence[str],
    levels: Mapping[str, str],
    environment: Mapping[str, str],
) -> Next:
    """`levels` are the baseline's."""
    variables: dict[str, str] = {}
    unset: list[str] = []
    words, levels = list(argv), dict(levels)
    for change in sorted(changes, key=lambda change: not change.argv):
        words = list(change.argv) or words
        if change.launcher:
            words = with_launcher_options(words, change.launcher, change.replaced) or words
        levels |= change.levels
        unset += change.unset
        for name, value in change.set.items():
            old = variables.get(name, environment.get(name, ""))
            variables[name] = _extended(old, value) if name in LIST_VARIABLES else value
    unset = [name for name in dict.fromkeys(unset) if name not in variables]
    words = without_variables(words, [*variables.keys() - LIST_VARIABLES, *unset])
    return Next(variables, unset, filled_in(words, levels))
