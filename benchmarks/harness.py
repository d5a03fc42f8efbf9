"""What the benchmarks share: running commands in a scratch world, and printing results beside targets."""

import contextlib
import gzip
import math
import os
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator, Sequence
from pathlib import Path

import psutil

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"
TRIMTAB = str(Path(sys.executable).with_name("trimtab"))
CPUS = sorted(os.sched_getaffinity(0))[:2]
MPIRUN = ["mpirun", "--allow-run-as-root", "--mca", "btl", "self,vader", "--mca", "oob_tcp_if_include", "lo"]


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    """A temporary folder as both the working folder and TRIMTAB_HOME, on two CPUs."""
    os.sched_setaffinity(0, CPUS)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ["TRIMTAB_HOME"] = folder
        yield Path(folder)


@contextlib.contextmanager
def started(command: Sequence[str]) -> Iterator[psutil.Popen]:
    process = psutil.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    try:
        yield process
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            for member in (*process.children(recursive=True), process):
                with contextlib.suppress(psutil.NoSuchProcess):
                    member.kill()
        process.wait()


@contextlib.contextmanager
def limited(limit: str) -> Iterator[str]:
    """Gives a command that puts its shell into a new cgroup."""
    if not limit:
        yield ""
        return
    controller, amount = limit.split()
    v1 = Path("/sys/fs/cgroup", controller)
    if controller == "cpu":
        name, amount = "cpu.cfs_quota_us" if v1.is_dir() else "cpu.max", str(1000 * int(amount))
    else:
        name = "memory.limit_in_bytes" if v1.is_dir() else "memory.max"
    own = re.search(rf":{controller}:/(.*)", Path("/proc/self/cgroup").read_text())
    group = Path(tempfile.mkdtemp(prefix="corpus", dir=v1 / own[1] if own else v1.parent))
    try:
        (group / name).write_text(amount)
        yield f"echo $$ > {group}/cgroup.procs;"
    finally:
        with contextlib.suppress(OSError):
            group.rmdir()


def seconds(command: Sequence[str]) -> float:
    begun = time.perf_counter()
    subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=True)
    return time.perf_counter() - begun


def interleaved(first: Sequence[str], second: Sequence[str], pairs: int) -> tuple[list[float], list[float]]:
    """Times both commands in turn, swapping which goes first."""
    times: tuple[list[float], list[float]] = [], []
    for pair in range(pairs):
        for which in (0, 1) if pair % 2 else (1, 0):
            times[which].append(seconds((first, second)[which]))
    return times


def lammps(steps: int) -> list[str]:
    return ["-np", "2", "lmp", "-in", str(EXAMPLES / "in.lj"), "-var", "steps", str(steps), "-log", "none"]


def gromacs(steps: int, threads: int = 2) -> list[str]:
    if not Path("water.tpr").exists():
        subprocess.run([EXAMPLES / "water/prepare.sh"], capture_output=True, check=True)
    options = f"-ntmpi 1 -ntomp {threads} -notunepme -nsteps {steps}"
    return ["sh", "-c", f"exec gmx -nobackup mdrun -s water.tpr -deffnm run$$ {options}"]


def stencil(steps: int) -> list[str]:
    if not Path("stencil").exists():
        subprocess.run(["cc", "-O2", "-fopenmp", EXAMPLES / "stencil.c", "-o", "stencil"], check=True)
    return ["./stencil", "400", str(steps)]


def example(name: str, size: int) -> list[str]:
    return [sys.executable, str(EXAMPLES / name), str(size)]


def together(command: Sequence[str], copies: int, cut_off: float, neighbour_seconds: float = 0) -> float:
    """How long some copies of a command take at once; inf if cut off. A neighbour that takes one CPU may come
    and go meanwhile."""
    neighbour = f"""
import time
while True:
    time.sleep({neighbour_seconds})
    until = time.monotonic() + {neighbour_seconds}
    while time.monotonic() < until: pass
"""
    with contextlib.ExitStack() as stack:
        if neighbour_seconds:
            stack.enter_context(started([sys.executable, "-S", "-c", neighbour]))
        begun = time.perf_counter()
        for job in [stack.enter_context(started(command)) for _ in range(copies)]:
            try:
                if status := job.wait(max(begun + cut_off - time.perf_counter(), 0.01)):
                    raise subprocess.CalledProcessError(status, command)
            except psutil.TimeoutExpired:
                return math.inf
        return time.perf_counter() - begun


def free_address() -> str:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


def scrape(address: str) -> bytes:
    """Compressed, as Prometheus asks for it."""
    request = urllib.request.Request(f"http://{address}/metrics", headers={"Accept-Encoding": "gzip"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
        return gzip.decompress(reply.read()) if reply.headers["Content-Encoding"] else reply.read()


def spread(values: Sequence[float]) -> str:
    return f"{statistics.median(values):.3f} ({min(values):.3f} to {max(values):.3f}, n={len(values)})"


def result(what: str, value: float, target: float, detail: str = "", *, at_least: bool = False) -> None:
    met = value >= target if at_least else value <= target
    verdict = f"{'met' if met else 'MISSED'}: target {'>=' if at_least else '<='} {target:g}"
    print(f"{what}: {value:.3f}  [{verdict}]  {detail}", flush=True)
