"""Python's stacks, by py-spy. With --nonblocking it only reads the process's memory."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sysconfig
import tempfile
from collections import Counter

import msgspec

from ...core.records import Frame
from ...core.text import decode
from ..files import read_once

TIMEOUT_SECONDS = 5.0
MAX_OUTPUT_BYTES = 2**24
_FRAME = re.compile(r"(.*?) \((.*?)(?::(\d+))?\)")
_THREAD = re.compile(r"thread \((\d+)\)")
_LIBRARY = re.compile(r"/(site|dist)-packages/|/lib(64)?/python\d|^<frozen ")


class UnreadableError(Exception):
    """py-spy could not read the process. The message says why, or what would allow it."""


def what_would_allow() -> str:
    """Why a process's memory and system calls may not be read."""
    scope = int(read_once("/proc/sys/kernel/yama/ptrace_scope") or 0)
    if scope:
        return f"kernel.yama.ptrace_scope is {scope}; `sysctl kernel.yama.ptrace_scope=0` would allow it"
    return "it needs the job's own user or CAP_SYS_PTRACE, and in a container, `--cap-add SYS_PTRACE`"


def _command(action: str, pid: int) -> list[str]:
    folders = [
        sysconfig.get_path("scripts"),
        sysconfig.get_path("scripts", "posix_user"),
        *os.get_exec_path(),
    ]
    program = shutil.which("py-spy", path=os.pathsep.join(folders))
    if program is None:
        raise UnreadableError("py-spy is missing; `pip install py-spy` would allow it")
    return [program, action, "--pid", str(pid), "--nonblocking", "--full-filenames"]


def _refusal(stderr: bytes) -> UnreadableError:
    text = decode(stderr).strip()
    if "ermission" in text or "not permitted" in text:
        return UnreadableError(what_would_allow())
    return UnreadableError(f"py-spy said: {text.partition(chr(10))[0][:200]}")


def _frame(name: str, file: str, line: int | None) -> Frame:
    return Frame(name, file, line or None, own=_LIBRARY.search(file) is None)


def parse_folded(text: str) -> dict[int | None, Counter[tuple[Frame, ...]]]:
    """py-spy's raw format: by thread, how often each stack was seen, from the outermost frame in.

    Before Python 3.11 a thread's id is not known without stopping it, and is None.
    """
    threads: dict[int | None, Counter[tuple[Frame, ...]]] = {}
    for line in text.splitlines():
        stack, _, count = line.rpartition(" ")
        thread, *names = stack.split(";")
        matches = filter(None, map(_FRAME.fullmatch, names))
        frames = tuple(_frame(match[1], match[2], int(match[3] or 0)) for match in matches)
        if frames and count.isdecimal():
            tid = int(match[1]) if (match := _THREAD.match(thread)) else None
            threads.setdefault(tid, Counter())[frames] += int(count)
    return threads


class PythonSampler:
    """One py-spy, recording the running threads of one process. It ends by itself after `seconds`."""

    def __init__(self, pid: int, rate_hertz: int, seconds: int) -> None:
        command = _command("record", pid)
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        descriptor = self._output.fileno()
        command += ["--threads", "--rate", str(rate_hertz), "--duration", str(seconds)]
        command += ["--format", "raw", "--output", f"/proc/self/fd/{descriptor}"]
        self._process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE,
            pass_fds=[descriptor], start_new_session=True, env={},
        )  # fmt: skip

    def stop(self) -> None:
        """Asks it to write what it has."""
        self._process.send_signal(signal.SIGINT)

    def result(self) -> dict[int | None, Counter[tuple[Frame, ...]]]:
        """Call after `stop`."""
        with self._output, self._process:
            try:
                _, stderr = self._process.communicate(timeout=TIMEOUT_SECONDS)
            except subprocess.TimeoutExpired:
                self._process.kill()
                return {}
            if self._process.returncode > 0:
                raise _refusal(stderr)
            return parse_folded(decode(self._output.read(MAX_OUTPUT_BYTES)))


class _DumpedFrame(msgspec.Struct):
    """As `py-spy dump --json` writes it."""

    name: str
    filename: str
    line: int


class _DumpedThread(msgspec.Struct):
    """As `py-spy dump --json` writes it."""

    frames: list[_DumpedFrame]
    os_thread_id: int | None = None


def dump(pid: int) -> dict[int, tuple[Frame, ...]]:
    """Where each Python thread is now, from the outermost frame in.

    Before Python 3.11 the threads have no ids, and only the main one, which comes last, can be told.
    """
    with contextlib.suppress(subprocess.TimeoutExpired):
        done = subprocess.run(
            [*_command("dump", pid), "--json"], stdin=subprocess.DEVNULL, capture_output=True,
            timeout=TIMEOUT_SECONDS, start_new_session=True, env={},
        )  # fmt: skip
        if done.returncode:
            raise _refusal(done.stderr)
        return {
            thread.os_thread_id or pid: tuple(
                _frame(f.name, f.filename, f.line) for f in reversed(thread.frames)
            )
            for thread in msgspec.json.decode(done.stdout, type=list[_DumpedThread])
        }
    raise UnreadableError("py-spy did not answer")
