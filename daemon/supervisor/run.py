"""The process of `trimtab run`, from the command's start to its end. It loads nothing heavy."""

import contextlib
import os
import select
import signal
import socket
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ...core import clock
from .launch import CannotRunError, Launch
from .monitor import Channel, Message, start_monitor
from .oom_kills import OomKills
from .probe_setup import ProbeSetup

if TYPE_CHECKING:
    from .supervise import FinishedRun

# After the command has ended. A monitor that needs longer finishes by itself.
SUMMARY_SECONDS = 90.0
# A signal that comes this soon after the command's end was meant for the command.
INTERRUPT_SECONDS = 1.0
OOM_CHECK_SECONDS = 0.2


class RunRequest(NamedTuple):
    """What `trimtab run` was asked to do."""

    key: str
    argv: Sequence[str]
    cpus: frozenset[int]
    options: dict[str, Any]
    """The fields of supervise.Options."""
    receipt: Path | None
    describe: Callable[["FinishedRun"], list[str]]
    """Words the summary. It is called in the monitor, so it may load what it likes."""


def new_key() -> str:
    """It starts with a letter, so that no prefix of it is a Slurm job id."""
    random = os.urandom(5)
    return "abcdef"[random[0] % 6] + random.hex()[1:]


class Supervisor:
    """Waits for a command, and keeps its monitor informed. If the monitor dies, a second one undoes its
    changes at once, and a third completes the stored run when the command has ended."""

    def __init__(self, launch: Launch, request: RunRequest, probe_setup: ProbeSetup) -> None:
        self._launch = launch
        self._request = request
        self._probe_setup = probe_setup
        self._owner = os.getpid()
        self._failure: str | None = None
        self._failed_at = 0.0
        self._done = False
        self._pair: list[int] = []
        self._oom_kills = OomKills()

    def follow(self) -> Iterator[str]:
        """Gives the lines that the user should see, as they come. It ends after the command has."""
        launch = self._launch
        try:
            yield from self._watch()
        except CannotRunError:
            raise
        except Exception as error:
            yield f"trimtab: cannot watch the job ({error!r})."
            launch.release()
            while launch.status is None:
                _readable([launch.signals], None)
                launch.take_signals()

    def _watch(self) -> Iterator[str]:
        launch = self._launch
        listener = self._probe_setup.listener
        yield from self._serve(self._monitor, listener)
        launch.release()
        if self._done:
            return
        self._failure = self._failure or "its monitor was killed"
        self._failed_at = round(clock.now() - launch.started_clock, 3)
        if launch.status is None:
            yield f"trimtab: cannot watch the job ({self._failure}). It goes on, with its own settings."
            yield from self._serve(self._undo)
        while launch.status is None:
            _readable([launch.signals], OOM_CHECK_SECONDS)
            launch.take_signals()
            if self._oom_kills.is_news(gone=launch.helpers.isdisjoint(self._pair)) and launch.status is None:
                yield "trimtab: the kernel has killed a process for lack of memory."
        yield from self._serve(self._salvage)
        if not self._done:
            yield f"trimtab: the run is not stored ({self._failure})."

    def _serve(self, work: Callable[[Channel], None], listener: socket.socket | None = None) -> Iterator[str]:
        """Lasts as long as a monitor that does this work."""
        launch = self._launch
        try:
            pid, channel = start_monitor(work, listener and listener.fileno())
        except OSError as error:
            self._failure = self._failure or os.strerror(error.errno or 0)
            return
        finally:
            if listener:
                listener.close()
        launch.helpers.add(pid)
        ended_at = None
        with contextlib.closing(channel):
            while not channel.ended:
                if launch.status is not None and ended_at is None:
                    ended_at = clock.now()
                    channel.send(**self._ending())
                seconds = ended_at and max(ended_at + SUMMARY_SECONDS - clock.now(), 0)
                ready = _readable([launch.signals, channel.fileno()], seconds)
                if channel.fileno() in ready:
                    for message in channel.receive():
                        yield from self._hear(channel, message)
                late = set(launch.take_signals()) & {signal.SIGINT, signal.SIGTERM}
                if ended_at and (not ready or (late and clock.now() > ended_at + INTERRUPT_SECONDS)):
                    self._done = True
                    yield "trimtab: not waiting for the summary; `trimtab report last` will have it."
                    return
        if pid in launch.helpers:
            launch.helpers.remove(pid)
            os.waitpid(pid, 0)

    def _hear(self, channel: Channel, message: Message) -> list[str]:
        launch = self._launch
        launch.helpers.update(message.get("helpers", ()))
        self._pair += message.get("pair", ())
        if message.get("release"):
            launch.release()
            channel.send(started_unix=launch.started_unix, started_clock=launch.started_clock)
        self._failure = self._failure or message.get("failure")
        self._done = message.get("done", self._done)
        return message.get("lines", [])

    def _ending(self) -> Message:
        launch = self._launch
        seconds = (launch.ended_clock or clock.now()) - launch.started_clock
        totals = launch.totals | self._oom_kills.totals(launch.returncode, launch.totals)
        return {"returncode": launch.returncode, "seconds": seconds, "totals": totals}

    # These three run in a monitor.

    def _monitor(self, channel: Channel) -> None:
        from .supervise import supervise_run

        self._summarise(
            channel, supervise_run(self._launch, self._owner, self._request, self._probe_setup, channel)
        )

    def _undo(self, _: Channel) -> None:
        from .agent_client import undo_when_abandoned

        undo_when_abandoned(self._request.key, self._pair)

    def _salvage(self, channel: Channel) -> None:
        from .supervise import salvage_run

        failure = (self._failure or "", self._failed_at)
        self._summarise(
            channel,
            salvage_run(self._launch, self._owner, self._request, self._probe_setup, self._ending(), failure),
        )

    def _summarise(self, channel: Channel, outcome: "FinishedRun | None") -> None:
        channel.send(done=True)
        try:
            channel.send(lines=self._request.describe(outcome) if outcome else [])
        except Exception as error:
            channel.send(lines=[f"trimtab: cannot summarise the run ({error!r})."])


def _readable(descriptors: list[int], seconds: float | None) -> set[int]:
    poll = select.poll()
    for descriptor in descriptors:
        poll.register(descriptor, select.POLLIN)
    return {descriptor for descriptor, _ in poll.poll(None if seconds is None else 1000 * seconds)}
