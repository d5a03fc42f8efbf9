"""The private agent and aggregator of one `trimtab run` or `trimtab watch`, or of one node's ranks of a step.

They are forked from the process that deals with them, which spares them loading the libraries again, and
leave its session. Each stops when a pipe closes: the agent's is held by its parent, and the aggregator's by
the agent. So they end in order, however the parent dies. A step's agent outlives its parent, and stops once
no rank is left.
"""

import contextlib
import logging
import os
import signal
import socket
from collections.abc import Callable
from pathlib import Path

import zmq

from ...core.clock import TICKS_PER_SECOND
from ...core.identity import TaskId, identify, read_task_stat
from ...core.syscalls import close_all_but, name_process
from ...rules.model import RuleBase
from ..agent.loop import run_agent
from ..agent.spec import AgentSpec
from ..aggregator.live import Live
from ..aggregator.loop import Aggregator, AggregatorSpec
from ..service import stop_descriptor
from ..transport import unix

# How long the two may take to finish, once told to.
STOP_SECONDS = 20.0


def step_socket(runtime: Path, step: str) -> Path:
    return runtime / f"agent.{step}.sock"


class PrivatePair:
    """Make it before any socket or thread: neither survives a fork."""

    def __init__(
        self, runtime: Path, shared_runtime: Path, runs: Path, rules: RuleBase, probes: socket.socket | None,
        step: str | None,
    ) -> None:  # fmt: skip
        # Not a PID: containers that share this folder each have a process with the same one.
        name = os.urandom(4).hex()
        self.address = step_socket(runtime, step) if step else runtime / f"agent-{name}.sock"
        link = runtime / f"link-{name}.sock"
        clients = runtime / f"aggregator-{name}.sock"
        self._sockets = [self.address, link, clients]
        self._agent_ticks = 0
        spec = AgentSpec(f"ipc://{link}", str(runtime), str(shared_runtime), rules, step=step)
        control = unix.listen(self.address)
        self._errors, errors = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        agent_stop, self._lifeline = os.pipe()
        aggregator_stop, agent_alive = os.pipe()

        def aggregate() -> None:
            with contextlib.ExitStack() as stack:
                own = AggregatorSpec([spec.aggregator], clients, runs, private=True)
                Aggregator(own, Live(), stack).run(aggregator_stop, None)

        def act() -> None:
            try:
                run_agent(spec, [stop_descriptor(), *([] if step else [agent_stop])], control, probes)
            finally:
                if step and probes:
                    Path(probes.getsockname()).unlink(missing_ok=True)

        try:
            self.aggregator = _fork("trimtab-store", aggregate, errors, keep={aggregator_stop})
            self.agent = _fork(
                "trimtab-agent",
                act,
                errors,
                keep={agent_stop, agent_alive, control.fileno(), *([probes.fileno()] if probes else [])},
            )
        except OSError:
            os.close(self._lifeline)
            raise
        finally:
            control.close()
            for descriptor in (errors, agent_stop, aggregator_stop, agent_alive):
                os.close(descriptor)

    def failure(self) -> str | None:
        """Why the pair no longer works, if it does not."""
        for name, part in (("agent", self.agent), ("aggregator", self.aggregator)):
            if not part.alive():
                with contextlib.suppress(BlockingIOError):
                    if said := os.read(self._errors, 65536).decode(errors="replace").strip():
                        return said.splitlines()[-1]
                return f"its {name} was killed"
        return None

    def agent_is_starved(self) -> bool:
        """Whether it could run, but has hardly had a CPU since this was asked a second ago."""
        if (stat := read_task_stat(self.agent.id)) is None:
            return False
        before = self._agent_ticks
        self._agent_ticks = stat.user_ticks + stat.system_ticks
        return stat.state == b"R" and self._agent_ticks - before < TICKS_PER_SECOND / 10

    def stop(self, *, force: bool = False) -> None:
        """Returns once both have gone."""
        if force and self.agent.alive():
            os.kill(self.agent.id, signal.SIGKILL)
        os.close(self._lifeline)
        # The pipe of errors closes when both have exited.
        poller = zmq.Poller()
        poller.register(self._errors, zmq.POLLIN)
        while poller.poll(int(1000 * STOP_SECONDS)) and os.read(self._errors, 65536):
            pass
        for part in (self.agent, self.aggregator):
            if part.alive():
                os.kill(part.id, signal.SIGKILL)
            with contextlib.suppress(ChildProcessError, ProcessLookupError):
                if identify(part.id) == part:
                    os.waitpid(part.id, 0)
        os.close(self._errors)
        for path in self._sockets:
            path.unlink(missing_ok=True)


def _fork(name: str, work: Callable[[], None], errors: int, keep: set[int]) -> TaskId:
    if pid := os.fork():
        return identify(pid)
    status = 1
    try:
        os.setsid()
        name_process(name)
        signal.set_wakeup_fd(-1)
        for number in signal.valid_signals():
            if callable(signal.getsignal(number)):
                signal.signal(number, signal.SIG_IGN)
        null = os.open(os.devnull, os.O_RDWR)
        for source, target in ((null, 0), (null, 1), (errors, 2)):
            os.dup2(source, target)
        close_all_but(*keep)
        work()
        zmq.Context.instance().destroy()
        status = 0
    except BaseException as error:
        logging.getLogger(__name__).error("%s", error)
    finally:
        os._exit(status)
