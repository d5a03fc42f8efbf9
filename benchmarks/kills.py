"""Kills a random one of trimtab's processes while a forking job is being steered, and looks for leftovers.

`kills.py 50 100` runs the seeds from 50 up to 100.
"""

import contextlib
import os
import random
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import psutil
from harness import CPUS, TRIMTAB, scratch

KILLS = 200
# It holds itself on one CPU. Once moved, it leaves threads, children, orphans and daemons until told to rest.
JOB = """
import os, subprocess, sys, threading, time
os.sched_setaffinity(0, {int(sys.argv[1])})
print(os.getpid(), flush=True)
born = open("born", "w", 1)
while os.sched_getaffinity(0) == {int(sys.argv[1])} and not os.path.exists("rest"):
    time.sleep(0.01)
while not os.path.exists("rest"):
    threading.Thread(target=time.sleep, args=[300], daemon=True).start()
    print(subprocess.Popen(["sleep", "300"]).pid, file=born)
    for daemon in (False, True):
        subprocess.run(["sh", "-c", "sleep 300 >&- & echo $!"], stdout=born, start_new_session=daemon)
    time.sleep(0.03)
open("resting", "w").close()
sys.stdin.read()
"""


def _within(seconds: float, done: Callable[[], object]) -> bool:
    deadline = time.monotonic() + seconds
    while not (result := done()) and time.monotonic() < deadline:
        time.sleep(0.02)
    return bool(result)


def _changed(pids: list[int]) -> list[int]:
    """The threads that do not have the job's own mask."""
    tids = [int(task.name) for pid in pids for task in Path(f"/proc/{pid}/task").iterdir()]
    return [tid for tid in tids if os.sched_getaffinity(tid) != {CPUS[0]}]


def _pin() -> bool:
    from trimtab.clients import UserError, connect

    with contextlib.suppress(UserError):
        return bool(connect().set("last", pin=str(CPUS[1])))
    return False


def kill_once(seed: int) -> tuple[str, list[int]]:
    """The process that was killed, and the threads that were left changed. Odd seeds use `watch`."""
    chance, watching = random.Random(seed), seed % 2
    command, quiet = [sys.executable, "-S", "-c", JOB, str(CPUS[0])], {"stderr": subprocess.DEVNULL}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, **quiet}
    with scratch():
        started = psutil.Popen(command if watching else [TRIMTAB, "run", "--", *command], **pipes)
        pid = int(started.stdout.readline())
        trimtab = psutil.Popen([TRIMTAB, "watch", str(pid)], **quiet) if watching else started
        ours = [trimtab]
        try:
            assert _within(60, _pin), "it was never pinned"
            for child in trimtab.children(recursive=True):
                with contextlib.suppress(psutil.NoSuchProcess):
                    ours += [child] if child.name().startswith(("trimtab-", "signal-relay")) else []
            time.sleep(chance.uniform(0.05, 0.4))
            victim = chance.choice(sorted(ours, key=lambda process: process.name()))
            name = ("watch" if watching else "run") if victim is trimtab else victim.name()
            victim.kill()
            if name == "signal-relay":  # the steering goes on without it, until the watch ends
                time.sleep(0.2)
                subprocess.run([TRIMTAB, "undo", "last"], stdout=subprocess.DEVNULL, check=True)
            _within(20, lambda: os.sched_getaffinity(pid) == {CPUS[0]})
            Path("rest").touch()
            assert _within(20, Path("resting").exists), "the job did not go on"
            pids = [pid, *map(int, Path("born").read_text().split())]
            _within(3, lambda: not _changed(pids))
            return name, _changed(pids)
        finally:
            Path("rest").touch()
            _within(5, Path("resting").exists)
            for process in (*(int(word) for word in Path("born").read_text().split()), pid):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(process, 9)
            for process in psutil.wait_procs([*ours, started], timeout=15)[1]:
                if process.status() != psutil.STATUS_ZOMBIE:
                    process.kill()


def main() -> None:
    seeds = range(*map(int, sys.argv[1:3])) if sys.argv[1:] else range(KILLS)
    outcomes = {seed: kill_once(seed) for seed in seeds}
    left = [f"seed {seed} ({name}): {tids}" for seed, (name, tids) in outcomes.items() if tids]
    print("Killed:", dict(Counter(name for name, _ in outcomes.values())))
    print(f"{len(outcomes) - len(left)} of {len(outcomes)} kills left nothing changed.", *left)
    sys.exit(bool(left))


if __name__ == "__main__":
    main()
