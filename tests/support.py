"""What the tests share: prerequisites, reference data, waiting, and the command line."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import preloaded
import pytest

from trimtab.core.errors import UserError
from trimtab.core.topology import Cpu, Topology
from trimtab.store.folder import run_paths
from trimtab.store.reader import Run

ROOT = Path(__file__).resolve().parent.parent
EXAMPLES = ROOT / "examples"
TRIMTAB = str(Path(sys.executable).with_name("trimtab"))
CPUS = sorted(os.sched_getaffinity(0))[:2]
MPIRUN = [
    "mpirun", "--allow-run-as-root", "--oversubscribe", "--mca", "btl", "self,vader",
    "--mca", "oob_tcp_if_include", "lo",
]  # fmt: skip
UNTRACKED = (".*", "build", "dist", "*.so", "*.egg-info")
SPIN = "while True: pass"


def require(condition, what):
    """Users may lack it, but CI may not."""
    if not condition:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def need(*programs):
    for program in programs:
        require(shutil.which(program), f"the program {program}")


def need_two_cpus():
    require(len(CPUS) == 2, "two CPUs")


def reference(name):
    path = ROOT.parent / "shared/reference" / name
    require(path.exists(), f"the reference data in {path.parent}")
    return path


def unpack(kind, name, folder):
    """Unpacks a snapshot of a machine, and gives what established tools read in it."""
    with tarfile.open(reference(f"{kind}/{name}.tar.gz")) as archive:
        archive.extractall(folder, filter="data")
    return json.loads(reference(f"{kind}/{name}.expected.json").read_text())


def write_tree(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def flat_machine(cpus, nodes=1, isolated=()):
    places = {cpu: Cpu(cpu, cpu * nodes // cpus, cpu * nodes // cpus, 0) for cpu in range(cpus)}
    return Topology(places, [list(places)], frozenset(isolated))


def until(probe, seconds=20, every=0.02):
    """The first true value that `probe` gives."""
    deadline = time.monotonic() + seconds
    while not (value := probe()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(every)
    return value


def python(code, *arguments):
    return [sys.executable, "-c", code, *map(str, arguments)]


def trimtab(*arguments, status=0, **options):
    command = [TRIMTAB, *map(str, arguments)]
    if command[1] in preloaded.COMMANDS and not options:
        done = preloaded.run(command)
    else:
        done = subprocess.run(command, **{"capture_output": True, "text": True, "timeout": 120} | options)
    assert status in (None, done.returncode), done.stderr
    return done


def trimtab_json(*arguments):
    return json.loads(trimtab(*arguments, "--json").stdout)


def refusal(*arguments):
    """The one line that a user's mistake gets."""
    done = trimtab(*arguments, status=2)
    assert done.stdout == ""
    assert done.stderr.count("\n") == 1, done.stderr
    return done.stderr


def recorded(kind, home="home"):
    """The records of the stored runs so far, read at little cost to the jobs."""
    found = []
    for path in run_paths(Path(home, "runs")):
        with contextlib.suppress(UserError), Run(path) as run:  # it may just have been renamed
            found += run.records(kind)
    return found


def build(source, *flags, compiler="gcc", name=None):
    """Compiles a file, one of tests/programs, or some text, into the current folder."""
    need(compiler)
    if "\n" in str(source):
        Path("source.c").write_text(source)
        source = Path("source.c").absolute()
    target = Path(name or Path(source).stem).absolute()
    command = [compiler, "-O2", "-g", ROOT / "tests/programs" / source, "-o", target, *flags]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return target


def packaging_script(script):
    """Runs lines of bash with $packages, in a copy of the source, and the tools of this environment."""
    source = shutil.copytree(ROOT, Path("source").absolute(), ignore=shutil.ignore_patterns(*UNTRACKED))
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    variables = {"PATH": path, "packages": str(source / "packages")}
    subprocess.run(["bash", "-ec", script], check=True, env=os.environ | variables)


def actions():
    return trimtab_json("report", "last")["actions"]


def assert_left_alone(explanation=None):
    """The rules weighed the run's threads, and nothing was done. A trimtab that watched nothing fails."""
    explanation = explanation or trimtab_json("explain", "last")
    assert any(miss["task"] for miss in explanation["not_fired"]), "the rules never ran"
    assert explanation["actions"] == []


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
