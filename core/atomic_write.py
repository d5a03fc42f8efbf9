"""Files that appear whole or not at all."""

import contextlib
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import BinaryIO

from .errors import UserError


@contextlib.contextmanager
def atomic_write(path: Path, *, mode: int = 0o666, replace: bool = True) -> Iterator[BinaryIO]:
    """A hidden file beside `path`, which takes its name if the block ends well, and is removed if not.

    Without `replace`, it raises FileExistsError where there is already such a file.
    """
    # Hosts that share the folder can have the same PIDs, and `path` may have as long a name as is allowed.
    draft = path.with_name(f".draft-{os.urandom(8).hex()}")
    try:
        with open(draft, "xb", opener=partial(os.open, mode=mode)) as file:
            yield file
        if replace:
            draft.replace(path)
        else:
            path.hardlink_to(draft)
    finally:
        draft.unlink(missing_ok=True)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """The file appears only once it is whole, so a failure leaves an older one as it was."""
    if path.exists() and not path.is_file():
        with path.open("wb") as device:
            yield device
        return
    if not (path := path.resolve()).parent.is_dir():
        raise UserError(f"there is no folder {path.parent}; make it, or choose another")
    with atomic_write(path) as file:
        yield file
