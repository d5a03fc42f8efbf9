"""Where runs, sockets and lease journals live."""

import os
import stat
import zlib
from pathlib import Path

from .errors import UserError


def runs_folder() -> Path:
    if home := os.environ.get("TRIMTAB_HOME"):
        return Path(home).absolute() / "runs"
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "trimtab/runs"


def user_runtime_folder() -> Path:
    """This user's folder on this host, shared by all values of TRIMTAB_HOME."""
    # Batch jobs often inherit an XDG_RUNTIME_DIR that exists only on the login node.
    session = os.environ.get("XDG_RUNTIME_DIR", "")
    usable = os.access(session, os.W_OK) and Path(session).stat().st_uid == os.geteuid()
    return _private(Path(session, "trimtab") if usable else Path(f"/tmp/trimtab-{os.geteuid()}"))


def runtime_folder() -> Path:
    """For sockets and journals. Never under TRIMTAB_HOME, which may be on NFS or too long for a socket."""
    if home := os.environ.get("TRIMTAB_HOME"):
        return _private(user_runtime_folder() / f"{zlib.crc32(os.fsencode(Path(home).resolve())):08x}")
    return user_runtime_folder()


def _private(folder: Path) -> Path:
    folder.mkdir(mode=0o700, exist_ok=True)
    found = folder.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid() or found.st_mode & 0o077:
        raise UserError(f"{folder} is not a private folder of yours; remove it, or set XDG_RUNTIME_DIR")
    return folder
