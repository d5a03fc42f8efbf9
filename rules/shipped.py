"""The shipped rule base, parsed once for each host and user.

Loading the parsers is a quarter of the CPU time that `trimtab run` takes from a job as it starts.
"""

import contextlib
import zlib
from pathlib import Path

import msgspec

from ..core.atomic_write import atomic_write
from .model import RuleBase

SHIPPED = Path(__file__).with_name("default.yaml")


def shipped_rules(cache_folder: Path) -> RuleBase:
    sources = (
        SHIPPED,
        *(SHIPPED.parent / name for name in ("model.py", "grammar.py", "loader.py", "../core/phases.py")),
    )
    cache = cache_folder / f"rules-{zlib.crc32(b''.join(path.read_bytes() for path in sources)):08x}.msgpack"
    with contextlib.suppress(OSError, msgspec.DecodeError):
        return msgspec.msgpack.decode(cache.read_bytes(), type=RuleBase)
    from .loader import load_rules

    base = load_rules(SHIPPED)
    with contextlib.suppress(OSError), atomic_write(cache) as file:
        file.write(msgspec.msgpack.encode(base))
    return base
