import contextlib
import inspect
import os
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import preloaded
import psutil
import pytest
from hypothesis import settings
from support import CPUS, TRIMTAB, need_two_cpus, python, require, until
from threadpoolctl import threadpool_limits

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")
WAS_BUSY = pytest.StashKey[bool]()
# A shell starts background jobs with SIGINT ignored, and the tests' children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption(
        "--idle-wait", type=float, default=30, metavar="SECONDS",
        help="How long a test marked `alone` waits for idle CPUs before it skips. With 0 it runs regardless.",
    )  # fmt: skip


def _cpus_are_idle():
    """Time that a hypervisor has taken counts as busy."""
    busy = psutil.cpu_percent(0.1, percpu=True)
    return all(busy[cpu] <= 20 for cpu in CPUS)


@pytest.fixture(autouse=True)
def idle_cpus(request):
    seconds = request.config.getoption("--idle-wait")
    if not seconds or not request.node.get_closest_marker("alone"):
        return
    # Once a wait has failed, the machine is probably in use for good.
    was_busy = request.config.stash.get(WAS_BUSY, False)
    deadline = time.monotonic() + (min(seconds, 2) if was_busy else seconds)
    while not _cpus_are_idle():
        if time.monotonic() > deadline:
            request.config.stash[WAS_BUSY] = True
            pytest.skip("needs two idle CPUs")
    request.config.stash[WAS_BUSY] = False


def _needs_two_cpus(item):
    """Whether it says so, or one of its fixtures or helpers does."""
    own = [
        item.function,
        *(vars(item.module).get(name) for name in (*item.function.__code__.co_names, *item.fixturenames)),
    ]
    functions = [inspect.unwrap(function) for function in own if callable(function)]
    return any(
        "need_two_cpus" in function.__code__.co_names
        for function in functions
        if inspect.isfunction(function)
    )


def pytest_collection_modifyitems(items):
    """A repair needs an idle CPU, and a system agent would record another test's Slurm jobs. Such tests run
    one at a time, after the others have run side by side."""
    needy = {"stacked", "crowd", "new_host", "machine", "new_site", "slurm"}
    for item in (item for item in items if not item.get_closest_marker("sharing")):
        if needy & set(item.fixturenames) or _needs_two_cpus(item):
            item.add_marker("alone")


@pytest.fixture(autouse=True, scope="session")
def server():
    threadpool_limits(1)  # the tests' own pools would spin against each other
    preloaded.start()
    preloaded.run([TRIMTAB, "--version"])  # so that its loading disturbs no test


@pytest.fixture(autouse=True)
def world(tmp_path, monkeypatch):
    """Each test has its own store and runtime folder, and two CPUs."""
    runtime = tempfile.mkdtemp(prefix="tt", dir="/tmp")  # short enough for sockets
    monkeypatch.setenv("XDG_RUNTIME_DIR", runtime)
    monkeypatch.setenv("TRIMTAB_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "SLURM_JOB_ID"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)
    os.sched_setaffinity(0, CPUS)
    yield
    shutil.rmtree(runtime)


def _still_runs(process):
    with contextlib.suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.fixture
def spawn():
    """Starts processes that are killed, with all that they started, when the test ends."""
    started = []

    def start(command, **options):
        options = {"stdin": subprocess.DEVNULL, "text": True} | options
        started.append(psutil.Popen(list(map(str, command)), start_new_session=True, **options))
        return started[-1]

    yield start
    for process in started:
        children = []
        with contextlib.suppress(psutil.Error):
            children = process.children(recursive=True)
        for child in children:
            with contextlib.suppress(psutil.Error):
                child.kill()
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        until(lambda children=children: not any(map(_still_runs, children)))  # it may be writing a file
        for stream in filter(None, (process.stdin, process.stdout, process.stderr)):
            stream.close()


STACKED = """
import os, sys
os.sched_setaffinity(0, {int(sys.argv[1])})
if child := os.fork():
    with open("pids.draft", "w") as file:
        print(os.getpid(), child, file=file)
    os.rename("pids.draft", "pids")
while not os.path.exists("stop"):
    pass
if child:
    os.wait()
"""


class Stacked:
    """Two busy processes held on one CPU, until told to stop."""

    def __init__(self, spawn):
        self._spawn = spawn
        self.home = [{CPUS[0]}, {CPUS[0]}]

    def start(self, *prefix, **options):
        options = {"stderr": subprocess.PIPE} | options
        self.process = self._spawn([*prefix, *python(STACKED, CPUS[0])], **options)
        until(Path("pids").exists)
        self.pids = list(map(int, Path("pids").read_text().split()))
        return self

    def run(self, *arguments, **options):
        return self.start(TRIMTAB, "run", *arguments, "--", **options)

    @property
    def masks(self):
        return [os.sched_getaffinity(pid) for pid in self.pids]

    def wait_for_repair(self):
        until(lambda: self.masks == [{CPUS[0]}, {CPUS[1]}])
        return self

    def stop(self):
        """Gives what went to stderr."""
        Path("stop").touch()
        _, said = self.process.communicate(timeout=30)
        assert self.process.returncode == 0, said
        return said


@pytest.fixture
def stacked(spawn):
    need_two_cpus()
    return Stacked(spawn)


@pytest.fixture
def crowd(spawn):
    """Starts busy neighbours."""
    need_two_cpus()
    return lambda count=1: [spawn(["sh", "-c", "while :; do :; done"]) for _ in range(count)]


@pytest.fixture
def cgroup():
    """Makes a cgroup with one limit, and gives the start of a command that runs in it."""
    made = []

    def make(controller, v1_file, v2_file, limit):
        v1 = Path("/sys/fs/cgroup", controller)
        group = (v1 if v1.is_dir() else v1.parent) / f"trimtab-test-{os.getpid()}"
        require(os.access(group.parent, os.W_OK), "the right to make a cgroup")
        group.mkdir()
        made.append(group)
        (group / (v1_file if v1.is_dir() else v2_file)).write_text(str(limit))
        return ["sh", "-c", f'echo $$ > {group}/cgroup.procs; exec "$@"', "sh"]

    yield make
    for group in made:
        for pid in (group / "cgroup.procs").read_text().split():
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(pid), signal.SIGKILL)
        until(lambda group=group: not (group / "cgroup.procs").read_text())
        group.rmdir()
