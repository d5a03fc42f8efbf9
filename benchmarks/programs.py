"""The corpus of other people's programs: reads corpus/, installs what they need, and runs one."""

import hashlib
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
from harness import EXAMPLES

CORPUS = Path(__file__).resolve().with_name("corpus")
ENVIRONMENTS = tomllib.loads((CORPUS / "environments.toml").read_text())
INSTALLED = Path(os.environ.get("CORPUS_HOME") or CORPUS.parents[1] / "build/corpus").absolute()
NAMES = {name: str(INSTALLED / name) for name in ENVIRONMENTS} | {
    "corpus": str(CORPUS),
    "examples": str(EXAMPLES),
    "input": shlex.join([sys.executable, str(CORPUS / "inputs.py")]),
}
PATIENCE_SECONDS = 300


class Outcome(NamedTuple):
    """All that one run of a program did."""

    status: int | str
    stdout: bytes
    stderr: bytes
    files: dict[str, str]
    """The digest of each."""
    seconds: float


class Program(msgspec.Struct, forbid_unknown_fields=True):
    """One table of programs.toml."""

    name: str
    run: str
    apt: list[str] = []
    files: dict[str, str] = {}
    prepare: str = ""
    variables: dict[str, str] = {}
    ignore: str | None = None
    status: int = 0
    quick: bool = False

    @property
    def environments(self) -> set[str]:
        text = " ".join([self.run, self.prepare, *self.variables.values()])
        return ENVIRONMENTS.keys() & re.findall(r"\$(\w+)", text)

    def make_inputs(self) -> None:
        shutil.rmtree("inputs", ignore_errors=True)
        Path("inputs").mkdir()
        for name, text in self.files.items():
            Path("inputs", name).write_text(text)
        done = subprocess.run(
            ["sh", "-ec", _expand(self.prepare)], cwd="inputs", capture_output=True, text=True
        )
        if done.returncode:
            sys.exit(f"{self.name} cannot be prepared:\n{done.stderr}")

    def execute(self, prefix: Sequence[str] = ()) -> Outcome:
        """In a new copy of its inputs, always at the same path."""
        shutil.rmtree("work", ignore_errors=True)
        work = Path(shutil.copytree("inputs", "work"))
        command = [*prefix, *map(_expand, shlex.split(self.run))]
        environment = os.environ | {name: _expand(value) for name, value in self.variables.items()}
        with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
            begun = time.perf_counter()
            process = subprocess.Popen(
                command, cwd=work, env=environment, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr,
                process_group=0,
            )  # fmt: skip
            status = _wait(process)
            seconds = time.perf_counter() - begun
            stdout.seek(0)
            stderr.seek(0)
            files = {
                str(path.relative_to(work)): hashlib.sha256(path.read_bytes()).hexdigest()
                for path in work.rglob("*")
                if path.is_file()
            }
            return Outcome(status, stdout.read(), stderr.read(), files, seconds)


def _wait(process: subprocess.Popen) -> int | str:
    """With a time-out, `wait` would poll, and blur the time."""

    def give_up(*_: object) -> None:
        raise TimeoutError

    signal.signal(signal.SIGALRM, give_up)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the program is ended too
    signal.alarm(PATIENCE_SECONDS)
    try:
        return process.wait()
    except TimeoutError:
        return "hung"
    finally:
        signal.alarm(0)
        if process.returncode is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _expand(text: str) -> str:
    return re.sub(r"\$(\w+)", lambda found: NAMES.get(found[1], found[0]), text)


def chosen(words: Sequence[str]) -> list[Program]:
    """Each word is a part, a PART.NAME or `quick`. With none, all. What they need is installed."""
    programs = [
        msgspec.convert({"name": f"{part}.{name}", **table}, Program)
        for part, tables in tomllib.loads((CORPUS / "programs.toml").read_text()).items()
        for name, table in tables.items()
    ]
    known: dict[str, list[Program]] = {"quick": [program for program in programs if program.quick]}
    for program in programs:
        known.setdefault(program.name.partition(".")[0], []).append(program)
        known[program.name] = [program]
    if unknown := set(words) - known.keys():
        parts = ", ".join(name for name in known if "." not in name)
        sys.exit(f"the corpus has no {', '.join(sorted(unknown))}; choose among {parts}")
    if words:
        programs = [program for program in programs if any(program in known[word] for word in words)]
    install_packages({package for program in programs for package in program.apt})
    for name in sorted({name for program in programs for name in program.environments}):
        install_environment(name)
    return programs


def install_packages(packages: set[str]) -> None:
    listing = ["dpkg-query", "--show", "--showformat=${db:Status-Status} ${Package}\n"]
    present = re.findall(r"^installed (.*)", subprocess.check_output(listing, text=True), re.MULTILINE)
    if missing := sorted(packages.difference(present)):
        install = ["apt-get", "install", "-y", "--no-install-recommends", *missing]
        if os.geteuid():
            sys.exit(f"the corpus needs some packages; run: sudo {shlex.join(install)}")
        subprocess.run(install, check=True, stdout=subprocess.DEVNULL)


def install_environment(name: str) -> None:
    folder, wanted = INSTALLED / name, ENVIRONMENTS[name]
    stamp = folder / "corpus.stamp"
    if stamp.exists() and stamp.read_text() == str(wanted):
        return
    print(f"Installing {folder}", flush=True)
    if "conda" in wanted:
        if not shutil.which("micromamba"):
            sys.exit(f"{name} comes from conda-forge; install micromamba")
        shutil.rmtree(folder, ignore_errors=True)
        create = ["micromamba", "create", "--quiet", "--yes", "--channel", "conda-forge", "--prefix", folder]
        subprocess.run([*create, *wanted["conda"]], check=True)
    else:
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "--quiet", *wanted["pip"]], check=True)
    stamp.write_text(str(wanted))
