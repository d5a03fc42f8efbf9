"""The list of OpenMP regions that have been checked to give the same answer with fewer threads."""

import os
import shlex
from pathlib import Path

from ..core.errors import UserError

SHIPPED = Path(__file__).with_name("shrinkable.txt")
MAX_BYTES = 2**20


def read_list() -> list[tuple[str, str]]:
    """Pairs of patterns, for a library and a function: the user's own list, or else the shipped one."""
    own = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "trimtab", SHIPPED.name)
    path = own if os.access(own, os.F_OK) else SHIPPED
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is larger than the limit of 1 MiB; check that it is the right file")
    pairs = []
    for number, line in enumerate(path.read_text("utf-8-sig", "replace").splitlines(), 1):
        try:
            match shlex.split(line, comments=True):
                case [library, *function] if len(function) <= 1:
                    pairs.append((library if "/" in library else f"*/{library}", "".join(function) or "*"))
                case [_, *_]:
                    raise ValueError("more than two patterns")
        except ValueError as error:
            raise UserError(f"{path}, line {number}: {error}; quote a pattern that holds a space") from None
    return pairs
