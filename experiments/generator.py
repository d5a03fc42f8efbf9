"""Writes a stencil as OpenMP C, with an experiment on it, and measures it in a cache."""

import re
import tempfile
from pathlib import Path

import jinja2
import msgspec
import yaml

from ..analysis.machines import Profile
from ..analysis.stencils import WORD_BYTES, Stencil, in_core
from ..core.errors import UserError
from .building import FLAGS, KERNELS, build, run_pinned
from .profiling import caches, thread_counts

DESCRIPTION = "stencil.json"
WORK_FLOPS = 1.5e9
FIGURES = ("gflops", "sweep", "seconds", "flop", "bytes", "footprint")
BLOCKS = {2: 512, 3: 16}
_STRIDES = ("plane", "row", "")


def title(stencil: Stencil) -> str:
    kind = f"{'variable' if stencil.variable else 'constant'} {stencil.coefficients}"
    return (
        f"A {stencil.dimensions}D {stencil.shape} stencil of radius {stencil.radius}, with {kind}"
        f" coefficients"
    )


def c_source(stencil: Stencil) -> str:
    def cell(offset: tuple[int, ...]) -> str:
        steps = (
            (step, stride) for step, stride in zip(offset, _STRIDES[-len(offset) :], strict=True) if step
        )
        shifts = (
            f" {'+' if step > 0 else '-'} "
            + ((f"{abs(step)} * {stride}" if abs(step) > 1 else stride) if stride else str(abs(step)))
            for step, stride in steps
        )
        return f"old[at{''.join(shifts)}]"

    groups = stencil.groups()
    # The weights of all points sum to 1, so that the grid neither dies away nor overflows.
    total = sum((1 + i % 3) * len(group) for i, group in enumerate(groups))
    terms = [
        f"{f'c[{i} * cells + at]' if stencil.variable else f'weights[{i}]'} *"
        f" ({' + '.join(map(cell, group))})"
        for i, group in enumerate(groups)
    ]
    template = jinja2.Template(
        (KERNELS / "stencil.c.j2").read_text(), trim_blocks=True, keep_trailing_newline=True
    )
    return template.render(
        msgspec.structs.asdict(stencil),
        title=title(stencil) + ".",
        flops=stencil.flops,
        bytes=stencil.bytes,
        work=WORK_FLOPS,
        groups=groups,
        terms=terms,
        weights=[f"{1 + i % 3}.0 / {total}" for i in range(len(groups))],
    )


def size_for(stencil: Stencil, footprint: float) -> int:
    return max(
        int((footprint / WORD_BYTES / stencil.arrays) ** (1 / stencil.dimensions)), 2 * stencil.radius + 8
    )


def experiment_text(stencil: Stencil, name: str) -> str:
    """Its sizes lie in the caches of this machine, and beyond them."""
    largest = max((size for _, size, _ in caches()), default=2**25)
    compile_it = ["cc", "{flags}", "-fopenmp", "stencil.c", "-o", "{build}/stencil"]
    blocks = {"naive": 0, "blocked": BLOCKS[stencil.dimensions]}
    content = {
        "name": name,
        "problem": title(stencil),
        "methods": {
            method: {"build": " ".join(compile_it), "run": f"{{build}}/stencil {{size}} {block}"}
            for method, block in blocks.items()
        },
        "factors": {
            "size": sorted(
                {
                    size_for(stencil, footprint)
                    for footprint in (2**19, 2**22, 2 * largest, 4 * largest, 8 * largest)
                }
            ),
            "flags": [["-O2"], FLAGS],
            "threads": thread_counts(),
            "pinning": ["spread"],
        },
        "blocks": 2,
        "warmups": 0,
        "responses": {
            name: {"output": rf"^{name} (\S+)", **({"goal": "max"} if name == "gflops" else {})}
            for name in FIGURES
        },
        "check": {"output": r"checksum (\S+)", "tolerance": 1e-9},
        "files": [DESCRIPTION],
    }
    return yaml.safe_dump(content, sort_keys=False, default_flow_style=None, width=110)


def write_stencil(stencil: Stencil, folder: Path, name: str) -> None:
    files = {
        "stencil.c": c_source(stencil),
        "stencil.yaml": experiment_text(stencil, name),
        DESCRIPTION: msgspec.json.encode(stencil).decode() + "\n",
    }
    for file, text in files.items():
        if (folder / file).exists() and (folder / file).read_text(errors="replace") != text:
            raise UserError(f"{folder / file} exists, and would be lost; choose another folder")
    folder.mkdir(parents=True, exist_ok=True)
    for file, text in files.items():
        (folder / file).write_text(text)


def read_stencil(folder: Path) -> Stencil | None:
    try:
        return msgspec.json.decode((folder / DESCRIPTION).read_bytes(), type=Stencil)
    except (OSError, msgspec.DecodeError):
        return None


def cached_size(stencil: Stencil, profile: Profile) -> int:
    """Of a grid that stays in the second cache. One in the first would have rows too short to be typical."""
    return size_for(stencil, 0.45 * (profile.levels[min(1, len(profile.levels) - 1)].bytes or 2**19))


def measure_in_core(stencil: Stencil, profile: Profile) -> tuple[float, float]:
    size = cached_size(stencil, profile)
    with tempfile.TemporaryDirectory() as name:
        (source := Path(name, "stencil.c")).write_text(c_source(stencil))
        program = build(source, Path(name))
        speeds = sorted(float(re.findall(r"gflops (\S+)", run_pinned(program, 1, size))[0]) for _ in range(3))
    return in_core(stencil, profile, size, speeds[1])
