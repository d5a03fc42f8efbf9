"""The list of OpenMP regions that have been checked to give the same answer with fewer threads."""

import os
import shlex
from pathlib import Path
from typing import NamedTuple

from ..core.errors import UserError

SHIPPED = Path(__file__).with_name("shrinkable.txt")
MAX_BYTES = 2**20


class ListedRegion(NamedTuple):
    """Patterns for the library and the function of OpenMP regions that may be shrunk."""

    library: str
    function: str
    identical: bool = False
    """Whether they give the same bits with any number of threads. If not, they need `--allow threads`."""


def read_list() -> list[ListedRegion]:
    """The user's own list, or else the shipped one."""
    own = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "trimtab", SHIPPED.name)
    path = own if os.access(own, os.F_OK) else SHIPPED
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is larger than the limit of 1 MiB; check that it is the right file")
    regions = []
    for number, line in enumerate(path.read_text("utf-8-sig", "replace").splitlines(), 1):
        try:
            words = shlex.split(line, comments=True)
            identical = len(words) > 1 and words[-1].lower() == "identical"
            match words[:-1] if identical else words:
                case [library, *function] if len(function) <= 1:
                    pattern = library if "/" in library else f"*/{library}"
                    regions.append(ListedRegion(pattern, "".join(function) or "*", identical))
                case [_, *_]:
                    raise ValueError("more than two patterns")
        except ValueError as error:
            raise UserError(f"{path}, line {number}: {error}; quote a pattern that holds a space") from None
    return regions
