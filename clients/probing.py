"""Gets the probe ready for a job that is about to start. It loads nothing heavy."""

import contextlib
import os
import socket
from pathlib import Path
from typing import Literal

from ..core import paths
from ..core.errors import UserError
from ..probe import preload


class Probing:
    def __init__(self, *, wanted: bool, blas: bool, private: bool = False) -> None:
        """Pages go to the local agent if one is up, and otherwise, or if `private`, to `listener`."""
        library = preload.library()
        self.state: Literal["on", "off", "missing"] = "missing" if wanted and not library else "off"
        self.variables: dict[str, str] = {}
        self.listener: socket.socket | None = None
        self._own: Path | None = None
        if wanted and library:
            # Whatever is wrong with the runtime folder is reported when the agent starts.
            with contextlib.suppress(OSError, UserError):
                address = paths.runtime_folder() / preload.SERVICE_SOCKET
                if private or not preload.answers(address):
                    address = self._own = address.with_name(f"probe-{os.getpid()}.sock")
                    self.listener = preload.listen(address)
                self.variables, self.state = preload.variables(library, address, blas=blas), "on"

    def close(self) -> None:
        if self._own:
            self._own.unlink(missing_ok=True)
