"""Starts a command so that it behaves as it would alone. It loads nothing heavy: the job starts first."""

import contextlib
import ctypes
import errno
import os
import resource
import signal
import time
from collections.abc import Collection, Mapping, Sequence
from typing import NoReturn

from ...core import clock
from ...core.inherited import given_environment, ignored_signals
from ...core.syscalls import become_subreaper, close_all_but, name_process, read_signals, signalfd
from .signals import FORWARDED, JobControl, stat_fields

_BLOCK_BYTES = 512  # the unit of ru_inblock and ru_oublock
_START_TICKS_FIELD = 19
_TAKEN = {*FORWARDED, signal.SIGCHLD}


class CannotRunError(Exception):
    """The command could not be started. `status` is what a shell would exit with."""

    def __init__(self, program: str, number: int) -> None:
        missing = number == errno.ENOENT
        reason = "command not found; check its name and your PATH" if missing else os.strerror(number)
        if number == errno.EACCES:
            reason += "; make it executable, or put its interpreter before it, as in `python script.py`"
        super().__init__(f"{program}: {reason}")
        self.status = 127 if missing else 126


class Launch:
    """A running command. It shares this process's group, terminal and descriptors, and its orphans are
    reaped here. Poll `signals`, and then call `take_signals`."""

    def __init__(
        self, argv: Sequence[str], changes: Mapping[str, str | None], keep: int | None,
        *, held: bool = False, sliced: bool = False,
    ) -> None:  # fmt: skip
        """`changes` are made to its environment, and the descriptor `keep` stays open here.

        If `held`, it does not begin until `release`. If `sliced`, SIGSTOP may come from trimtab's agent.
        """
        self.status: int | None = None
        self.totals: dict[str, float] = {}
        self.ended_clock: float | None = None
        self.helpers: set[int] = set()
        """Children that are trimtab's own, or that may become so."""
        self._program = argv[0]
        self._sliced = sliced
        become_subreaper()
        ignored = ignored_signals()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _TAKEN)
        self.pid, self._gate, self._failures = _spawn(argv, given_environment(changes), ignored, mask)
        self.start_ticks = int(stat_fields(self.pid)[_START_TICKS_FIELD])
        self.held = True
        self.started_unix = time.time()
        self.started_clock = clock.now()
        if not held:
            self.release()

        # Hold nothing of the job's open, or its pipes would not close when it closes them.
        close_all_but(*filter(None, [keep]), *([self._gate, self._failures] if held else []))
        null = os.open(os.devnull, os.O_RDWR)
        os.dup2(null, 0)
        os.dup2(null, 1)
        name_process("trimtab")
        self.signals = signalfd(_TAKEN)
        self._control = JobControl(self.pid)
        self.helpers.update(filter(None, [self._control.relay]))

    def release(self) -> None:
        """Lets the command begin. Raises CannotRunError."""
        if not self.held:
            return
        self.held = False
        self.started_unix = time.time()
        self.started_clock = clock.now()
        with contextlib.suppress(BrokenPipeError):
            os.write(self._gate, b"go")
        failure = os.read(self._failures, 1)
        os.close(self._gate)
        os.close(self._failures)
        if failure:
            os.waitpid(self.pid, 0)
            raise CannotRunError(self._program, failure[0])

    def take_signals(self) -> list[int]:
        """Passes signals on, and collects what has exited. Gives those that came too late for the command."""
        own = os.getpid()
        numbers = [
            number for number, sender in read_signals(self.signals) if number in FORWARDED and sender != own
        ]
        if self.status is not None:
            self._reap()
            return numbers
        for number in numbers:
            self._control.forward(number)
        self._reap()
        return []

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while (found := os.wait4(-1, os.WNOHANG | os.WUNTRACED))[0]:
                self._note(*found)

    def _note(self, pid: int, status: int, usage: resource.struct_rusage) -> None:
        is_command = pid == self.pid and self.status is None
        if os.WIFSTOPPED(status):
            if is_command and not (self._sliced and os.WSTOPSIG(status) == signal.SIGSTOP):
                self._control.stop_alike(os.WSTOPSIG(status))
        elif pid in self.helpers:
            self.helpers.remove(pid)
            if pid == self._control.relay:
                self._control.relay = None
        else:
            self._count(usage)
            if is_command:
                self.status = status
                self.ended_clock = clock.now()
                self._control.close()

    def _count(self, usage: resource.struct_rusage) -> None:
        amounts = {
            "user_seconds": usage.ru_utime, "system_seconds": usage.ru_stime,
            "minor_faults": usage.ru_minflt, "major_faults": usage.ru_majflt,
            "voluntary_switches": usage.ru_nvcsw, "involuntary_switches": usage.ru_nivcsw,
            "disk_read_bytes": usage.ru_inblock * _BLOCK_BYTES,
            "disk_written_bytes": usage.ru_oublock * _BLOCK_BYTES,
        }  # fmt: skip
        for name, amount in amounts.items():
            self.totals[name] = round(self.totals.get(name, 0) + amount, 6)
        largest = max(self.totals.get("largest_process_bytes", 0), usage.ru_maxrss * 1024)
        self.totals["largest_process_bytes"] = largest

    @property
    def returncode(self) -> int:
        """Negative after a signal."""
        return os.waitstatus_to_exitcode(self.status or 0)

    def exit_alike(self) -> NoReturn:
        """Ends as the command did. A shell stops a script only if its child really died of SIGINT."""
        if self._control.relay:
            os.waitpid(self._control.relay, 0)
        if (number := -self.returncode) > 0:
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            with contextlib.suppress(OSError):  # SIGKILL has no handler to reset
                signal.signal(number, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
            os.kill(os.getpid(), number)
        os._exit(self.returncode if number <= 0 else 128 + number)


def reserve_standard_descriptors() -> None:
    """A closed stdin, stdout or stderr stays closed for the command, and none of trimtab's lands on it."""
    while (null := os.open(os.devnull, os.O_RDWR | os.O_CLOEXEC)) <= 2:
        pass
    os.close(null)


def replace_process(argv: Sequence[str], changes: Mapping[str, str | None]) -> NoReturn:
    """The command takes this process's place, and nothing of trimtab's is left. Raises CannotRunError."""
    _restore_dispositions(ignored_signals())
    raise CannotRunError(argv[0], _exec(argv, given_environment(changes)))


def _restore_dispositions(ignored: Collection[int]) -> None:
    for number in _TAKEN:
        signal.signal(number, signal.SIG_IGN if number in ignored else signal.SIG_DFL)


def _spawn(
    argv: Sequence[str], environment: list[bytes], ignored: Collection[int], mask: Collection[int]
) -> tuple[int, int, int]:
    """Gives the child, a pipe to write to when it may begin, and one that holds the errno if it cannot."""
    waiting, gate = os.pipe()
    failures, report = os.pipe()
    if pid := os.fork():
        os.close(waiting)
        os.close(report)
        return pid, gate, failures
    try:
        os.close(gate)
        _restore_dispositions(ignored)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        if os.read(waiting, 2):
            os.write(report, bytes([_exec(argv, environment)]))
    finally:
        os._exit(127)


def _exec(argv: Sequence[str], environment: list[bytes]) -> int:
    """Returns only on failure, with the errno. This is libc's own search of PATH, which hands a script with
    no '#!' line to the shell, as a shell would."""

    def array(items: list[bytes]) -> "ctypes.Array[ctypes.c_char_p]":
        return (ctypes.c_char_p * (len(items) + 1))(*items, None)

    arguments = [os.fsencode(argument) for argument in argv]
    ctypes.CDLL(None, use_errno=True).execvpe(arguments[0], array(arguments), array(environment))
    return ctypes.get_errno() or errno.ENOENT
