"""The table of pools: which libraries start threads or workers, and how each is told how many."""

import os
import tomllib
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

import msgspec

from ..core.errors import UserError

SHIPPED = Path(__file__).with_name("pools.toml")
MAX_BYTES = 2**20


def matches(names: Iterable[str], patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(name, pattern) for name in names for pattern in patterns)


class Pool(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One entry of pools.toml, which describes the fields."""

    name: str = ""
    libraries: tuple[str, ...] = ()
    tasks: tuple[str, ...] = ()
    variables: tuple[str, ...] = ()
    by_hand: str = ""
    ignored_with: tuple[str, ...] = ()
    common: bool = False
    workers: bool = False

    def in_libraries(self, names: Iterable[str]) -> bool:
        return matches(names, self.libraries)

    def in_tasks(self, names: Iterable[str]) -> bool:
        return matches(names, self.tasks)


def _read(path: Path) -> dict[str, Pool]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError("it is larger than the limit of 1 MiB")
        entries = tomllib.loads(path.read_text("utf-8-sig"))
        return {
            name: msgspec.structs.replace(msgspec.convert(entry, Pool), name=name)
            for name, entry in entries.items()
        }
    except (OSError, ValueError, RecursionError) as error:
        raise UserError(f"{path} is not a table of pools: {error}") from None


@cache
def known_pools() -> list[Pool]:
    """The user's own come first, and replace those of the same name."""
    path = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "trimtab", SHIPPED.name)
    own = _read(path) if os.access(path, os.F_OK) else {}
    return [*own.values(), *(pool for name, pool in _read(SHIPPED).items() if name not in own)]


def pools_in(libraries: Iterable[str]) -> list[Pool]:
    """The pools of threads that these files belong to."""
    names = set(libraries)
    return [pool for pool in known_pools() if not pool.workers and pool.in_libraries(names)]
