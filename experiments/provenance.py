"""What a setting's program was built from, and what it is linked with."""

import contextlib
import re
import shlex
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..sensors.labels import STORED_VARIABLES
from .commands import Commands

_COMPILER = re.compile(
    r"(.*-)?(mpi\w+|g?cc|[gc]\+\+|clang(\+\+)?|gfortran|flang|i(cx|cpx|cc|cpc|fx|fort)|nv(cc|c|c\+\+|fortran)|ftn|CC|rustc)(-[\d.]+)?"
)
SECONDS = 20


def _said(command: Sequence[str], source: Path, environment: Mapping[str, str]) -> str:
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        return subprocess.run(
            command, cwd=source, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True,
            errors="replace", timeout=SECONDS, check=True,
        ).stdout.strip()  # fmt: skip
    return ""


def build_facts(commands: Commands, source: Path, environment: Mapping[str, str]) -> dict[str, str]:
    words, path = [word for command in commands.build for word in command], environment.get("PATH")
    named = [
        word.rpartition("=")[2]
        for word in (*words, *(environment.get(name, "") for name in ("CC", "CXX", "FC") if words))
    ]
    compilers = [
        word
        for word in dict.fromkeys(named)
        if _COMPILER.fullmatch(Path(word).name) and shutil.which(word, path=path)
    ]
    commit = _said(["git", "rev-parse", "HEAD"], source, environment)
    changed = commit and _said(["git", "status", "--porcelain", "--untracked-files=no"], source, environment)
    programs = [
        found
        for word in commands.run
        if word != "taskset" and (found := shutil.which(source / word if "/" in word else word, path=path))
    ]
    linked = "\n".join(_said(["ldd", str(program)], source, environment) for program in programs)
    facts = {
        "commit": f"{commit}, with changes" if changed else commit,
        "compiler": "; ".join(
            _said([name, "--version"], source, environment).partition("\n")[0]
            for name in compilers or (["cc"] if words else [])
        ),
        "flags": shlex.join(
            word for word in words if (word.startswith("-") and word not in ("-o", "-c")) or "FLAGS=" in word
        ).replace(str(commands.folder), "{build}"),
        "modules": environment.get("LOADEDMODULES", "").replace(":", " "),
        "libraries": " ".join(
            sorted({Path(library).resolve().name for library in re.findall(r"=> (/.+) \(0x", linked)})
        ),
        "variables": shlex.join(
            f"{name}={environment[name]}"
            for name in sorted(STORED_VARIABLES & environment.keys())
            if not name.startswith(("SLURM", "PBS", "LSB"))
        ),
    }
    return {name: fact for name, fact in facts.items() if fact}
