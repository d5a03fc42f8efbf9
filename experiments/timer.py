"""Times one command, and ends whatever it leaves behind. `execution` runs this file as a script.

It is a process of its own, and loads next to nothing, for three reasons. A child inherits its parent's peak
memory. A subreaper finds every descendant, even one that has left the session. And it can still end them
after trimtab has been killed. It sleeps from the command's start to its end.
"""

import ctypes
import errno
import marshal
import os
import signal
import sys
import time

GRACE_SECONDS = 5.0
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_BLOCK_BYTES = 512  # the unit of ru_inblock and ru_oublock
_AWAITED = (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


class Family:
    """The command's process and all its descendants."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self.status: int | None = None
        self.ended = 0.0
        self.totals: dict[str, float] = {}

    def _reap(self) -> bool:
        """Collects those that have exited, and says whether any is left."""
        while True:
            try:
                pid, status, usage = os.wait4(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if not pid:
                return True
            if pid == self._pid and self.status is None:
                self.ended = time.perf_counter()
                self.status = os.waitstatus_to_exitcode(status)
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

    def wait(self, deadline: float | None) -> int | None:
        """The command's exit status, or None at the deadline or on being told to stop."""
        while self.status is None:
            if deadline is None:
                arrived = signal.sigwaitinfo(_AWAITED)
            else:
                arrived = signal.sigtimedwait(_AWAITED, max(deadline - time.perf_counter(), 0))
            if arrived is None or arrived.si_signo != signal.SIGCHLD:
                break
            self._reap()
        return self.status

    def end(self) -> None:
        """Asks each to end, so that a launcher can stop its remote ranks, and later insists."""
        patience, asked = time.perf_counter() + GRACE_SECONDS, set()
        while self._reap():
            late = time.perf_counter() > patience
            for target in (-self._pid, *_children()):
                if late or target not in asked:
                    asked.add(target)
                    try:  # noqa: SIM105 (contextlib is slow to load)
                        os.kill(target, signal.SIGKILL if late else signal.SIGTERM)
                    except OSError:
                        pass
            if time.perf_counter() > patience + GRACE_SECONDS:
                return  # it is another user's, or stuck in the kernel
            signal.sigtimedwait([signal.SIGCHLD], 0.05)


def _children() -> list[int]:
    found = []
    for name in filter(str.isdecimal, os.listdir("/proc")):  # noqa: PTH208
        try:
            with open(f"/proc/{name}/stat", "rb") as file:  # noqa: PTH123
                parent = file.read().rpartition(b")")[2].split()[1]
        except (OSError, IndexError):
            continue
        if int(parent) == os.getpid():
            found.append(int(name))
    return found


def _spawn(command: list[str], environment: dict[str, str]) -> int:
    os.environ["PATH"] = environment.get("PATH", os.defpath)
    try:
        # Python ignores these two signals for itself.
        return os.posix_spawnp(
            command[0], command, environment, setsid=True, setsigmask=(),
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),
        )  # fmt: skip
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
    return _spawn(["/bin/sh", "-c", '"$@"', "sh", *command], environment)  # a script with no '#!' line


def main(descriptor: int) -> None:
    """The file behind `descriptor` holds the request, and then the reply."""
    os.set_inheritable(descriptor, False)
    signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    prctl = ctypes.CDLL(None).prctl
    prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    prctl(_PR_SET_PDEATHSIG, signal.SIGTERM, 0, 0, 0)
    request = os.pread(descriptor, os.fstat(descriptor).st_size, 0)
    parent, command, environment, limit = marshal.loads(request)
    if os.getppid() != parent:
        return
    os.ftruncate(descriptor, 0)
    began = time.perf_counter()
    try:
        family = Family(_spawn(command, environment))
    except OSError as error:
        os.pwrite(descriptor, marshal.dumps(error.errno), 0)
        return
    status = family.wait(limit and began + limit)
    seconds = (family.ended or time.perf_counter()) - began
    family.end()
    if status is not None or (limit and seconds >= limit):
        os.pwrite(descriptor, marshal.dumps((status, seconds, family.totals)), 0)


if __name__ == "__main__":
    main(int(sys.argv[1]))
