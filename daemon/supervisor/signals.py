"""Makes signals and job control reach a command as they would if it had been started in trimtab's place.

The command shares trimtab's process group, and so the terminal. Three things still differ:

- A signal sent to trimtab alone must be passed on, but not one sent to the group, which the command has had.
  A third member of the group, the *relay*, tells them apart by whether it got a copy.
- A shell watches trimtab, not the command. So trimtab stops when the command does, and only then.
- A command that makes its own group, as `timeout` does, would have led trimtab's group already. A second
  relay joins the new group, and between them the two groups share their signals and the terminal.

Every signal is blocked in these processes, and taken when it suits.
"""

import contextlib
import os
import select
import signal
from collections.abc import Callable
from pathlib import Path

from ...core import clock
from ...core.syscalls import close_all_but, name_process

FORWARDED = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP, signal.SIGCHLD}
_TERMINAL_USE = {signal.SIGTTIN, signal.SIGTTOU}
_STOPS = {signal.SIGTSTP, *_TERMINAL_USE}
# How long the relay waits for its own copy of a signal: killpg reaches a group's members one by one.
_COPY_SECONDS = 0.02
# Nothing reports a change of group, nor the state of a process that is no child. Those are polled.
_FIRST_POLL_SECONDS = 0.002
_POLL_SECONDS = 0.2
# Two deaths this close together came from one SIGKILL to the group.
_TOGETHER_SECONDS = 2.0
# Sent to the relay in place of a signal's number, when trimtab is about to stop.
_STOPPING = 0
# Likewise, when a command in its own group has stopped for want of the terminal.
_WANTS_TERMINAL = 255


def stat_fields(pid: int) -> list[bytes]:
    """Those of /proc/PID/stat after the name, from the state on. Empty if it has gone."""
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return []


def _is_stopped(pid: int) -> bool:
    return stat_fields(pid)[:1] == [b"T"]


def _is_alive(pid: int) -> bool:
    return stat_fields(pid)[:1] not in ([], [b"Z"], [b"X"])


def _group_of(pid: int) -> int | None:
    try:
        return os.getpgid(pid) if pid else None
    except OSError:
        return None


def _send(target: int, number: int) -> None:
    """A negative target is a group."""
    with contextlib.suppress(OSError):
        os.kill(target, number)


def _pass_terminal(holder: int, taker: int) -> bool:
    """Says whether the group `taker` now has the terminal. It gets it only if the group `holder` had it."""
    try:
        terminal = os.open("/dev/tty", os.O_RDWR | os.O_NONBLOCK)
    except OSError:
        return False
    try:
        if os.tcgetpgrp(terminal) == holder:
            os.tcsetpgrp(terminal, taker)
        return os.tcgetpgrp(terminal) == taker
    except OSError:
        return False
    finally:
        os.close(terminal)


def _foreground_group() -> int | None:
    fields = stat_fields(os.getpid())
    return int(fields[5]) if fields else None


def _resume_at_terminal(holder: int, command: int) -> None:
    _pass_terminal(holder, command)
    _send(-command, signal.SIGCONT)


def _share(info: signal.struct_siginfo, own: int, other: int) -> None:
    """Gives the other group a signal that this one got."""
    if info.si_pid == os.getpid():
        return
    if info.si_signo in _TERMINAL_USE and not info.si_pid and _pass_terminal(other, own):
        _send(-own, signal.SIGCONT)
    else:
        _send(-other, info.si_signo)


def _fork(name: str, work: Callable[[], None], *kept: int) -> int | None:
    try:
        if pid := os.fork():
            return pid
    except OSError:
        return None
    try:
        name_process(name)
        close_all_but(*kept)
        os.dup2(1, 2)
        work()
    finally:
        os._exit(0)


class JobControl:
    """Trimtab's end: it hands each signal to the relay, and stops along with the command."""

    def __init__(self, command: int) -> None:
        self._command = command
        self._own = os.getpid()
        questions, self._ask = os.pipe()
        relay = _Relay(self._own, command, questions)
        self.relay = _fork("signal-relay", relay.run, questions)
        os.close(questions)

    def _has_own_group(self) -> bool:
        return os.getpgrp() == self._own and _group_of(self._command) == self._command

    def forward(self, number: int) -> None:
        if number == signal.SIGCONT and self.relay and _is_stopped(self.relay):
            _send(self.relay, signal.SIGCONT)
        try:
            os.write(self._ask, bytes([number]))
        except OSError:  # the relay is gone, and twice is better than never
            _send(self._command, number)

    def stop_alike(self, number: int) -> None:
        """The command has stopped with this signal. Returns once trimtab has been continued."""
        own_group = self._has_own_group()
        in_foreground = own_group and _foreground_group() in (self._own, self._command)
        if in_foreground and number in _TERMINAL_USE:
            try:  # the second relay must be in place first, or the next Ctrl-Z would miss this group
                os.write(self._ask, bytes([_WANTS_TERMINAL]))
            except OSError:
                _resume_at_terminal(self._own, self._command)
            return
        with contextlib.suppress(OSError):
            os.write(self._ask, bytes([_STOPPING]))
        if number != signal.SIGSTOP:
            signal.signal(number, signal.SIG_DFL)
        os.kill(self._own, number)
        signal.pthread_sigmask(signal.SIG_SETMASK, signal.pthread_sigmask(signal.SIG_UNBLOCK, [number]))
        if own_group and signal.SIGCONT not in signal.sigpending():
            # The kernel does not stop a group that no shell could continue. It would have been the command's.
            _send(-self._command, signal.SIGCONT)

    def close(self) -> None:
        """The command has ended."""
        if os.getpgrp() == self._own:
            _pass_terminal(self._command, self._own)
        os.close(self._ask)
        if self.relay:
            _send(self.relay, signal.SIGCONT)


class _Relay:
    """The process in trimtab's group that is told of each signal that trimtab gets."""

    def __init__(self, parent: int, command: int, questions: int) -> None:
        self._parent = parent
        self._command = command
        self._questions = questions
        self._may_leave = os.getpgrp() == parent
        """If trimtab leads no group, a command that makes its own would have left it anyway."""
        self._has_left = False
        self._second: int | None = None
        self._parent_stopping = False
        self._woke_parent = False
        self._awaits_continue = False
        """From trimtab's stop until a SIGCONT has come through."""

    def run(self) -> None:
        seconds = _FIRST_POLL_SECONDS
        poll = select.poll()
        poll.register(self._questions, select.POLLIN)
        while True:
            polling = self._parent_stopping or (self._may_leave and not self._has_left)
            asked = poll.poll(1000 * seconds if polling else None)
            seconds = min(1.5 * seconds, _POLL_SECONDS)
            self._follow_to_own_group()
            if not asked:
                self._wake_parent()
            elif question := os.read(self._questions, 1):
                self._answer(question[0])
            else:
                break
        if self._second:
            os.kill(self._second, signal.SIGKILL)
            os.waitpid(self._second, 0)

    def _answer(self, number: int) -> None:
        if number == _WANTS_TERMINAL:
            _resume_at_terminal(self._parent, self._command)
            return
        if number == _STOPPING:
            self._parent_stopping = self._awaits_continue = True
            return
        if number == signal.SIGCONT:
            self._parent_stopping = False
        copy = signal.sigtimedwait([number], _COPY_SECONDS)
        if number == signal.SIGCONT and (copy or not self._was_cancelled(number)):
            self._awaits_continue = False
        if copy and self._has_cancelled_fg(copy):
            self._parent_stopping = self._awaits_continue = False
            _resume_at_terminal(self._parent, self._command)
        elif copy and copy.si_pid != self._parent:
            if self._has_left and _group_of(copy.si_pid) != self._command:
                if number == signal.SIGCONT and copy.si_pid != os.getpid():  # as from `fg`
                    _pass_terminal(self._parent, self._command)
                _share(copy, self._parent, self._command)
        elif number == signal.SIGCONT and self._woke_parent:
            self._woke_parent = False
        elif not self._was_cancelled(number):
            _send(self._command, number)

    def _has_cancelled_fg(self, copy: signal.struct_siginfo) -> bool:
        """A starved second relay may pass Ctrl-Z on after `fg`, and so discard that pending SIGCONT."""
        echo = copy.si_signo == signal.SIGTSTP and copy.si_pid == self._second
        return echo and self._awaits_continue and _foreground_group() == self._parent

    @staticmethod
    def _was_cancelled(number: int) -> bool:
        """SIGCONT discards pending stops, and a stop discards a pending SIGCONT."""
        pending = signal.sigpending()
        if number == signal.SIGCONT:
            return bool(pending & _STOPS)
        return number in _STOPS and signal.SIGCONT in pending

    def _wake_parent(self) -> None:
        """Someone may continue or kill the command by its own PID, which a stopped parent cannot notice."""
        if self._parent_stopping and _is_stopped(self._parent) and not _is_stopped(self._command):
            self._woke_parent = True
            _send(self._parent, signal.SIGCONT)

    def _follow_to_own_group(self) -> None:
        if self._has_left or not self._may_leave or _group_of(self._command) != self._command:
            return
        self._has_left = True
        first = os.getpid()
        self._second = _fork("signal-relay", lambda: _relay_back(self._parent, first, self._command))
        if self._second:
            try:
                os.setpgid(self._second, self._command)
            except OSError:  # the command has a session of its own, with no terminal
                os.setpgid(self._second, self._second)
        if _pass_terminal(self._parent, self._command):
            # Its children may have been stopped for using the terminal. Trimtab sees to the command itself.
            for pid in (int(name) for name in os.listdir("/proc") if name.isdigit()):  # noqa: PTH208
                if pid != self._command and _group_of(pid) == self._command and _is_stopped(pid):
                    _send(pid, signal.SIGCONT)


def _relay_back(parent: int, first: int, command: int) -> None:
    """The second relay. It also passes on the two signals that the first cannot take, by their effect."""
    first_died_at = None
    while _is_alive(command):
        if info := signal.sigtimedwait(FORWARDED, _POLL_SECONDS):
            if info.si_pid not in (first, parent) and os.getpgrp() == command:
                _share(info, command, parent)
        elif os.getppid() != first:
            first_died_at = first_died_at or clock.now()
            if not _is_alive(parent):
                _send(-command, signal.SIGKILL)
            if clock.now() > first_died_at + _TOGETHER_SECONDS:
                return
        elif _is_stopped(first) and _is_stopped(parent):
            _send(-command, signal.SIGSTOP)
