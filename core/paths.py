"""Where runs, sockets and lease journals live."""

import contextlib
import errno
import os
import socket
import stat
import time
import zlib
from pathlib import Path

from .errors import UserError
from .text import decode

SYSTEM_RUNTIME = Path("/run/trimtab")
SYSTEM_STATE = Path("/var/lib/trimtab")
SYSTEM_SETTINGS = Path("/etc/trimtab/trimtab.yaml")
AGENT_DOOR = "agent.sock"
AGGREGATOR_SOCKET = "aggregator.sock"
"""For agents. Clients come to its door, which bears its PID."""
# A socket's file appears a moment before the socket is bound to it.
_BINDING_SECONDS = 1.0


def host_name() -> str:
    return decode(os.uname().nodename)


def state_folder(*, system: bool = False) -> Path:
    if home := os.environ.get("TRIMTAB_HOME"):
        return Path(home).absolute()
    if system:
        return SYSTEM_STATE
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "trimtab"


def runs_folder() -> Path:
    return state_folder() / "runs"


def keys_folder(*, system: bool) -> Path:
    if system:
        return SYSTEM_SETTINGS.parent / "keys"
    if home := os.environ.get("TRIMTAB_HOME"):
        return Path(home).absolute() / "keys"
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "trimtab/keys"


def system_runtime_folder() -> Path | None:
    """Where the services for all users are, if this world has them."""
    if named := os.environ.get("TRIMTAB_SERVICE"):
        return Path(named).absolute()
    return None if os.environ.get("TRIMTAB_HOME") else SYSTEM_RUNTIME


def relay_sockets(runtime: Path) -> list[Path]:
    return sorted(runtime.glob("relay*.sock"))


def aggregator_sockets(runtime: Path) -> list[Path]:
    return [*sorted(runtime.glob("aggregator-*.sock")), *relay_sockets(runtime)]


def sweep(runtime: Path) -> None:
    """Removes the sockets of processes that were killed. It asks the kernel, not /proc, since a socket's
    owner may live in another PID namespace."""
    for path in [*runtime.glob("*-*.sock"), *runtime.glob("*.s*x*.sock")]:
        # A live socket turns a datagram socket away for its type, and its owner notices nothing.
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as caller:
            settled = time.time() - path.stat().st_mtime > _BINDING_SECONDS
            if settled and caller.connect_ex(str(path)) == errno.ECONNREFUSED:
                path.unlink()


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
