"""Chooses a job's agent, and gets its probe ready, before the job starts. It loads nothing heavy."""

import contextlib
import fcntl
import os
import socket
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from ...core import paths
from ...core.errors import UserError
from ...probe import preload

if TYPE_CHECKING:
    from ...rules.model import RuleBase

SHIPPED_REFLEX_WAIT = 0.2
"""What `reflex_wait` gives for the shipped rules, which take too long to load before the job starts."""


def reflex_wait(rules: "RuleBase | None") -> float | None:
    """The share of waiting at which `wait is high` is half true. None if the rules have no such spin."""
    if rules is None:
        return SHIPPED_REFLEX_WAIT
    high = rules.inputs["wait"].terms.get("high") if "wait" in rules.inputs else None
    if high is None or not any(output.actuator == "spin" for output in rules.outputs.values()):
        return None
    if high.shape == "gaussian":
        return high.points[0] - 1.177 * high.points[1]
    return (high.points[0] + high.points[1]) / 2


def service_folder() -> Path | None:
    """The runtime folder of the agent service that is up: the user's own, or else the system's."""
    folders = filter(None, [paths.runtime_folder(), paths.system_runtime_folder()])
    return next((folder for folder in folders if _sees_listener(folder / preload.SERVICE_SOCKET)), None)


def _sees_listener(path: Path) -> bool:
    """A service outside this process's PID namespace has PID 0 here, and could not follow the job."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK) as line:
        return line.connect_ex(str(path)) == 0 and line.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED) != 0


def _step() -> str | None:
    """The id for the run of a Slurm step with several tasks, if this process is one of them."""
    job, step, tasks = (
        os.environ.get(f"SLURM_{name}", "") for name in ("JOB_ID", "STEP_ID", "STEP_NUM_TASKS")
    )
    sound = all(text.isascii() and text.isdecimal() and len(text) < 11 for text in (job, step, tasks))
    return f"s{job}x{step}" if sound and int(tasks) > 1 else None


class ProbeSetup:
    """The socket for a job's pages, and the variables that load its probe."""

    def __init__(
        self, *, wanted: bool, blas: bool, private: bool = False, command: Sequence[str] = (),
        reflex_wait: float | None = None,
    ) -> None:  # fmt: skip
        """Pages go to the service if one is up, and otherwise, or if `private`, to a private agent.

        The probe stays out of a `command` that would complain of it.
        """
        library = preload.library()
        self.state: Literal["on", "off", "missing"] = "missing" if wanted and not library else "off"
        self.variables: dict[str, str] = {}
        self.service: Path | None = None
        self.step: str | None = None
        self.listener: socket.socket | None = None
        """For a private agent. Of a step's ranks, only the one that is to start the agent has it."""
        self._own: Path | None = None
        # Whatever is wrong with the runtime folder is reported when the agent starts.
        with contextlib.suppress(OSError, UserError):
            runtime = paths.runtime_folder()
            self.service = None if private else service_folder()
            if self.service:
                address = self.service / preload.SERVICE_SOCKET
            elif not private and (step := _step()):
                address = self._elect(runtime, step)
            else:
                # Not a PID: containers that share this folder each have a process with the same one.
                address = self._own = runtime / f"probe-{os.urandom(4).hex()}.sock"
                self.listener = preload.listen(address)
            if wanted and library and (not command or preload.serves(library, command)):
                self.variables = preload.variables(
                    library, address, runtime, blas=blas, reflex_wait=reflex_wait
                )
                self.state = "on"

    def _elect(self, runtime: Path, step: str) -> Path:
        address = runtime / f"probe.{step}.sock"
        with (runtime / "steps.lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not preload.answers(address):
                self.listener = preload.listen(address)
        self.step = step
        return address

    def close(self) -> None:
        if self._own:
            self._own.unlink(missing_ok=True)
