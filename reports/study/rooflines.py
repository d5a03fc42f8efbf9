"""Runs and experiments under the roofline, with ECM predictions for generated stencils."""

from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import median
from typing import Any, NamedTuple

from ...analysis import stencils
from ...analysis.machines import NEAR_ROOF, Placed, Profile, Work, place
from ...analysis.stencils import Ecm, Stencil
from ...clients.commands.experiment import is_experiment, opened
from ...clients.runs import open_run
from ...core.errors import UserError
from ...core.text import counted, series
from ...experiments.generator import BLOCKS, read_stencil
from ...experiments.profiling import load_profile
from ...experiments.spec import Setting
from ...experiments.work_counts import experiment_works, run_work

VALIDATED = 0.1


class Entry(NamedTuple):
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


def gather(
    names: Sequence[str],
    flops: float | None,
    moved: float | None,
    machine: str | None,
    in_core: tuple[float, float] | None,
) -> tuple[Profile, list[Entry]]:
    """With no `machine`, it is the one on which the first ran."""
    profile, entries = load_profile(machine) if machine else None, []
    for name in names:
        if is_experiment(name):
            with opened(name) as experiment:
                own, stencil = [*experiment_works(experiment, flops, moved)], read_stencil(experiment.source)
                profile = profile or load_profile(experiment.results()[0].provenance.get("host", ""))
        else:
            with open_run(name) as run:
                own, stencil, profile = (
                    [({}, run_work(run, flops, moved))],
                    None,
                    profile or load_profile(run.job.host),
                )
        for what, option in {
            ("FLOP", "flops") if not w.flops else ("bytes", "bytes") for _, w in own if not w.flops * w.bytes
        }:
            raise UserError(
                f"{name} has no count of its {what}; give --{option}, or have the program set a"
                f" sensor '{option}'"
            )
        sized = stencil and all(setting.get("size", "").isdecimal() for setting, _ in own)
        models = _with_ecm(stencil, profile, own, in_core) if stencil and sized else [None] * len(own)
        entries += [
            Entry(work, place(work, profile), ecm) for (_, work), ecm in zip(own, models, strict=True)
        ]
    assert profile
    return profile, entries


def headers(entries: Sequence[Entry]) -> list[str]:
    return [
        "FLOP/B",
        "GFLOP/s",
        "ROOF",
        "OF ROOF",
        "BOUND",
        *["ECM", "ERROR"] * any(entry.ecm for entry in entries),
        "RUN",
    ]


def rows(entries: Sequence[Entry]) -> Iterator[list[object]]:
    modelled = any(entry.ecm for entry in entries)
    for work, placed, ecm in entries:
        model = (
            [f"{ecm['gflops']:.3g}", "(basis)" if ecm["calibrates"] else f"{ecm['error']:+.0%}"]
            if ecm
            else ["", ""] * modelled
        )
        yield [
            f"{placed.intensity:.3g}",
            f"{placed.gflops:.3g}",
            f"{placed.roof_gflops:.3g}",
            f"{placed.share_of_roof:.0%}",
            placed.bound,
            *model,
            work.label,
        ]


def lines(entries: Sequence[Entry]) -> Iterator[str]:
    bounds = Counter(entry.placed.bound for entry in entries)
    yield (
        f"Bound by"
        f" {series([name + f' ({count})' * (len(entries) > 1) for name, count in bounds.most_common()], 8)}."
    )
    if far := sum(e.placed.share_of_roof < NEAR_ROOF and e.placed.bound != "communication" for e in entries):
        yield (
            f"Under {NEAR_ROOF:.0%} of the roof, and so held back more by latency, scalar code or"
            f" waiting: {counted(far, 'run')}."
        )
    if over := sum(entry.placed.share_of_roof > 1.2 for entry in entries):
        yield (
            f"Above the roof, so a cache holds some of the data or the counts are too high:"
            f" {counted(over, 'run')}."
        )
    if errors := [abs(entry.ecm["error"]) for entry in entries if entry.ecm and not entry.ecm["calibrates"]]:
        within = sum(error <= VALIDATED for error in errors)
        yield (
            f"The ECM model is within {VALIDATED:.0%} for {within} of {len(errors)}; its median error"
            f" is {median(errors):.0%}."
        )
    yield from (f"Counts: {source}." for source in dict.fromkeys(entry.work.source for entry in entries))
