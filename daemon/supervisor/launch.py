"""Starts a command so that it behaves as it would alone. It loads nothing heavy: the job starts first."""

import contextlib
import ctypes
import errno
import os
import resource
import signal
import sys
import time
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NoReturn

from ...core import clock
from ...core.text import printable

_PR_SET_NAME = 15
_PR_SET_CHILD_SUBREAPER = 36
_FORWARDED = (
    signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2,
    signal.SIGALRM, signal.SIGWINCH, signal.SIGXCPU, signal.SIGURG, signal.SIGPWR,
    *range(signal.SIGRTMIN, signal.SIGRTMAX + 1),
)  # fmt: skip
# How long the witness waits for its own copy of a signal: killpg reaches a group's members one by one.
_WITNESS_SECONDS = 0.02
_BLOCK_BYTES = 512  # the unit of ru_inblock and ru_oublock


def _prctl(option: int, argument: int | bytes) -> None:
    ctypes.CDLL(None).prctl(option, argument, 0, 0, 0)


class Launch:
    """The command shares this process's group, terminal and descriptors. Its orphans are reaped here."""

    def __init__(
        self, argv: Sequence[str], added: Mapping[str, str], keep: int | None, *, held: bool = False
    ) -> None:
        """`added` goes into its environment, and the descriptor `keep` stays open here.

        Exits as a shell would if the command cannot be run. If `held`, it does not begin until `release`.
        """
        self.status: int | None = None
        self.totals: dict[str, float] = {}
        self.ended_clock: float | None = None
        self.helpers: list[int] = []
        """Children that are trimtab's own."""
        self.spared: list[int] = []
        """Those of them that others still need when this process exits."""
        _prctl(_PR_SET_CHILD_SUBREAPER, 1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        forwarded = [number for number in _FORWARDED if signal.getsignal(number) != signal.SIG_IGN]
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [*forwarded, signal.SIGCHLD])
        self.started_unix, self.started_clock = time.time(), clock.now()
        self.pid = _spawn(argv, added, forwarded, mask, held)
        self.held = held

        # Hold nothing of the job's open, or its pipes would not close when it closes them.
        os.closerange(3, keep or 3)
        os.closerange((keep or 2) + 1, os.sysconf("SC_OPEN_MAX"))
        null = os.open(os.devnull, os.O_RDWR)
        for descriptor in (0, 1) if sys.stderr else (0, 1, 2):
            os.dup2(null, descriptor)
        self._witness = self._start_witness()
        self.wakeup, writable = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(writable, warn_on_full_buffer=False)
        for number in forwarded:
            signal.signal(number, self._forward)
        signal.signal(signal.SIGCHLD, self._note_end)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [*forwarded, signal.SIGCHLD])

    def release(self) -> None:
        if self.held:
            self.held, self.started_unix, self.started_clock = False, time.time(), clock.now()
            os.kill(self.pid, signal.SIGCONT)

    def _start_witness(self) -> int | None:
        """A signal sent to the whole group, as Ctrl-C is, has reached the command already; one sent to
        trimtab alone has not. A third member of the group tells them apart, and passes on the second kind."""
        questions, ask = os.pipe()
        try:
            pid = os.fork()
        except OSError:
            return None
        if pid:
            os.close(questions)
            self.helpers.append(pid)
            return ask
        try:
            _prctl(_PR_SET_NAME, b"signal-witness")
            os.close(ask)
            os.close(2)
            while question := os.read(questions, 1):
                if signal.sigtimedwait([question[0]], _WITNESS_SECONDS) is None:
                    os.kill(self.pid, question[0])
        finally:
            os._exit(0)

    def _forward(self, number: int, _: object) -> None:
        if self.ended_clock is None:
            with contextlib.suppress(OSError):
                if self._witness is not None:
                    os.write(self._witness, bytes([number]))
                    return
            with contextlib.suppress(OSError):
                os.kill(self.pid, number)

    def _note_end(self, *_: object) -> None:
        if self.ended_clock is None and os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            self.ended_clock = clock.now()

    def reap(self, *, block: bool = False) -> bool:
        """Collects what has exited, and says whether the command has. With `block`, waits until it has."""
        with contextlib.suppress(BlockingIOError):
            os.read(self.wakeup, 4096)
        with contextlib.suppress(ChildProcessError):
            while exited := os.waitid(
                os.P_ALL, 0, os.WEXITED | os.WNOWAIT | (0 if block and self.status is None else os.WNOHANG)
            ):
                own = exited.si_pid == self.pid and self.status is None
                if own:
                    self.ended_clock = self.ended_clock or clock.now()
                pid, status, usage = os.wait4(exited.si_pid, 0)
                if pid in self.helpers:
                    self.helpers.remove(pid)
                    continue
                self._count(usage)
                if own:
                    self.status = status
        return self.status is not None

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
        for pid in set(self.helpers).difference(self.spared):
            with contextlib.suppress(ChildProcessError):  # reaped elsewhere
                if os.waitpid(pid, os.WNOHANG)[0] == 0:
                    os.kill(pid, signal.SIGKILL)
                    os.waitpid(pid, 0)
        if (number := -self.returncode) > 0:
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            with contextlib.suppress(OSError):  # SIGKILL has no handler to reset
                signal.signal(number, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
            os.kill(os.getpid(), number)
        os._exit(self.returncode if number <= 0 else 128 + number)


def given_environment(added: Mapping[str, str]) -> list[bytes]:
    """What this process was started with: it has changed its own since, and so may Python have."""
    given = Path("/proc/self/environ").read_bytes().split(b"\0")[:-1]
    kept = [entry for entry in given if os.fsdecode(entry.partition(b"=")[0]) not in added]
    return kept + [os.fsencode(f"{name}={value}") for name, value in added.items()]


def _spawn(
    argv: Sequence[str],
    added: Mapping[str, str],
    defaulted: Collection[int],
    mask: Collection[int],
    held: bool,
) -> int:
    environment = given_environment(added)
    verdict, report = os.pipe()
    pid = os.fork()
    if pid == 0:
        try:
            # Python ignores the last two for itself.
            for number in (*defaulted, signal.SIGPIPE, signal.SIGXFSZ):
                signal.signal(number, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            if held:
                os.close(report)
                os.kill(os.getpid(), signal.SIGSTOP)
            _exec(argv, environment)
        except OSError as error:
            if held:
                print(f"trimtab: {printable(argv[0])}: {error.strerror}", file=sys.stderr, flush=True)
            os.write(report, bytes([error.errno or errno.ENOENT]))
        finally:
            os._exit(127)
    os.close(report)
    if failure := os.read(verdict, 1):
        os.waitpid(pid, 0)
        missing = failure[0] == errno.ENOENT
        reason = "command not found; check its name and your PATH" if missing else os.strerror(failure[0])
        if failure[0] == errno.EACCES:
            reason += "; make it executable, or put its interpreter before it, as in `python script.py`"
        print(f"trimtab: {printable(argv[0])}: {reason}", file=sys.stderr)
        sys.exit(127 if missing else 126)
    os.close(verdict)
    if held:
        os.waitid(os.P_PID, pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
    return pid


def _exec(argv: Sequence[str], environment: list[bytes]) -> None:
    """libc's own search of PATH, which hands a script with no '#!' line to the shell, as a shell would."""

    def array(items: list[bytes]) -> "ctypes.Array[ctypes.c_char_p]":
        return (ctypes.c_char_p * (len(items) + 1))(*items, None)

    arguments = [os.fsencode(argument) for argument in argv]
    ctypes.CDLL(None, use_errno=True).execvpe(arguments[0], array(arguments), array(environment))
    raise OSError(number := ctypes.get_errno(), os.strerror(number))
