"""Which program a command runs, behind its launchers and its interpreter."""

import re
import shutil
import zlib
from collections.abc import Sequence

_LAUNCHER = re.compile(
    r"(mpirun|mpiexec|orterun|oshrun)([.-].*)?|srun|aprun|jsrun|ibrun|taskset|numactl|env|exec|nice|ionice"
    r"|chrt|nohup|time|timeout|stdbuf|setsid|prlimit|likwid-pin|hwloc-bind|torchrun|apptainer|singularity"
)
_INTERPRETER = re.compile(r"(python|pypy|perl|ruby|julia|node|java|octave|Rscript|(ba|da|z|k|t?c)?sh)[\d.]*")
_SCRIPT = re.compile(r".+\.(py|pl|rb|jl|js|jar|m|[Rr]|sh|sif)")
MAX_WORDS = 256


def program_of(argv: Sequence[str]) -> str:
    """'lmp' for `mpirun -np 2 lmp -in x`, and 'fit.py' for `python fit.py 3`."""
    program, interpreted = "", False
    for before, word in zip(["", *argv], argv[:MAX_WORDS], strict=False):
        name = word.rpartition("/")[2]
        if interpreted and re.fullmatch(r"-\w*[ce]", before):
            return f"{program} {before} {zlib.crc32(word.encode(errors='replace')):08x}"
        if word.startswith("-") or (program and "=" in word):
            continue
        if _LAUNCHER.fullmatch(name) or _INTERPRETER.fullmatch(name):
            program, interpreted = name, bool(_INTERPRETER.fullmatch(name))
        elif not program or interpreted or _SCRIPT.fullmatch(name) or word[:2] == "./" or shutil.which(word):
            return name
    return program
