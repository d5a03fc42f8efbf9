"""Places work under a machine's roofline, with ECM predictions for generated stencils."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ..analysis import stencils
from ..analysis.machines import Placed, Profile, Work, place
from ..analysis.stencils import Ecm, Stencil
from ..core.errors import UserError
from .generator import BLOCKS
from .spec import Setting


class RooflinePoint(NamedTuple):
    """A run, or one setting of an experiment, under the roofline."""

    work: Work
    placed: Placed
    ecm: dict[str, Any] | None = None


def ecm_of(
    stencil: Stencil,
    profile: Profile,
    in_core: tuple[float, float],
    size: int,
    block: int | None,
    threads: int,
) -> dict[str, Any]:
    ecm = Ecm(*in_core, stencils.transfers(stencil, profile, size, block, threads))
    gflops = stencils.predicted_gflops(stencil, profile, ecm, size, threads)
    sweep = stencil.flops * (size - 2 * stencil.radius) ** stencil.dimensions / gflops / 1e9
    return {
        "model": ecm.words(),
        "cycles": ecm.cycles,
        "saturation_cores": ecm.saturation_cores,
        "gflops": gflops,
        "sweep_seconds": sweep,
    }


def _with_ecm(
    stencil: Stencil,
    profile: Profile,
    own: Sequence[tuple[Setting, Work]],
    in_core: tuple[float, float] | None,
) -> Iterator[dict[str, Any] | None]:
    """Unless they are given, a build's in-core times come from its own run on the smallest grid and one
    thread."""
    for setting, work in own:
        alike = [
            (int(s["size"]), w)
            for s, w in own
            if w.threads == 1
            and all(s[name] == setting[name] for name in s if name not in ("size", "threads"))
        ]
        if not in_core and not alike:
            yield None
            continue
        size, base = min(alike, key=lambda pair: pair[0], default=(0, work))
        times = in_core or stencils.in_core(stencil, profile, size, base.flops / base.seconds / 1e9)
        block = BLOCKS[stencil.dimensions] if setting.get("method") == "blocked" else None
        ecm = ecm_of(stencil, profile, times, int(setting["size"]), block, work.threads)
        yield ecm | {
            "error": ecm["gflops"] * 1e9 * work.seconds / work.flops - 1,
            "calibrates": not in_core and base is work,
        }


def roofline_points(
    name: str,
    works: Sequence[tuple[Setting, Work]],
    profile: Profile,
    stencil: Stencil | None,
    in_core: tuple[float, float] | None,
) -> list[RooflinePoint]:
    for _, work in works:
        if not work.flops or not work.bytes:
            what, option = ("bytes", "bytes") if work.flops else ("FLOP", "flops")
            raise UserError(
                f"{name} has no count of its {what}; give --{option}, or have the program set a"
                f" sensor '{option}'"
            )
    sized = all(setting.get("size", "").isdecimal() for setting, _ in works)
    models = _with_ecm(stencil, profile, works, in_core) if stencil and sized else [None] * len(works)
    return [
        RooflinePoint(work, place(work, profile), ecm) for (_, work), ecm in zip(works, models, strict=True)
    ]
