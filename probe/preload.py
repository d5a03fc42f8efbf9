"""The environment that loads the probe into a job, and the socket to which it sends its page."""

import ctypes
import os
import socket
from collections.abc import Sequence
from pathlib import Path

_HERE = Path(__file__).parent
BACKLOG = 4096
SERVICE_SOCKET = "probe.sock"


def library() -> Path | None:
    """None if trimtab was installed with no compiler."""
    return next(_HERE.glob("_preload*.so"), None)


def listen(path: Path) -> socket.socket:
    path.unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)
    listener.bind(os.fspath(path))
    listener.listen(BACKLOG)
    return listener


def answers(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK) as line:
        return line.connect_ex(os.fspath(path)) == 0


def _seccomp_level() -> int:
    """Its mode plus its number of filters. The probe stays out of a process that has more."""
    lines = Path("/proc/self/status").read_bytes().split(b"\n")
    return sum(int(line.split()[1]) for line in lines if line.startswith(b"Seccomp"))


def serves(preloaded: Path, command: Sequence[str]) -> bool:
    """Whether the command's program takes the probe without complaint. The probe checks later ones itself."""
    words = (ctypes.c_char_p * (len(command) + 1))(*map(os.fsencode, command))
    check = ctypes.CDLL(os.fspath(preloaded)).trimtab_probe_serves
    check.restype = ctypes.c_bool
    return check(words)


def variables(
    preloaded: Path, address: Path, private: Path, *, blas: bool, reflex_wait: float | None = None
) -> dict[str, str]:
    """What to add to this process's environment for a job.

    `private` is a folder of the user's own. With `blas`, pools may be limited. A thread that waits for a
    CPU for more than `reflex_wait` of its time sets off a reflex.
    """
    if set(str(preloaded)) & set(" :"):  # which LD_PRELOAD splits on
        link = private / f"probe-{preloaded.stat().st_ino}.so"
        if not link.is_symlink():
            link.symlink_to(preloaded)
        preloaded = link
    # The user's own come first, and so keep their precedence.
    own = [
        name for name in os.environ.get("LD_PRELOAD", "").replace(":", " ").split() if name != str(preloaded)
    ]
    added = {"LD_PRELOAD": ":".join([*own, str(preloaded)]), "TRIMTAB_PROBE": f"{os.getpid()}:{address}"}
    if level := _seccomp_level():
        added["TRIMTAB_SECCOMP"] = str(level)
    # Both are always set, or a run inside a run would inherit them.
    added["TRIMTAB_LIMITS_POOLS"] = str(int(blas))
    added["TRIMTAB_REFLEX"] = str(max(round(100 * reflex_wait), 1) if reflex_wait is not None else 0)
    return added
