"""The machine's profile beside likwid-bench, and the ECM model against stencils that it has not seen."""

import re
import subprocess
from statistics import median

from harness import result, scratch, spread

from trimtab.analysis.stencils import Stencil
from trimtab.experiments.building import KERNELS, build, run_pinned
from trimtab.experiments.generator import c_source, measure_in_core, size_for
from trimtab.experiments.profiling import measure
from trimtab.experiments.roofline import ecm_of

STENCILS = [
    Stencil(2, "star", 1, "isotropic"),
    Stencil(3, "star", 1, "isotropic"),
    Stencil(2, "box", 2, "point-symmetric"),
    Stencil(3, "star", 2, "isotropic", variable=True),
]


def likwid(threads: int) -> float:
    listed = subprocess.check_output(["likwid-bench", "-a"], text=True)
    with open("/proc/cpuinfo") as file:  # noqa: PTH123
        test = "stream_avx512" if "avx512f" in file.read() and "stream_avx512" in listed else "stream_avx"
    said = subprocess.run(
        ["likwid-bench", "-t", test, "-i", "6", "-W", f"N:512MB:{threads}"], capture_output=True, text=True
    ).stdout
    return 1e6 * float(re.findall(r"MByte/s:\s*(\S+)", said)[0])


with scratch() as folder:
    program = build(KERNELS / "machine.c", folder)
    for threads in (1, 2):
        ratios = [
            float(run_pinned(program, threads, "triad", 512 * 10**6)) / likwid(threads) for _ in range(3)
        ]
        result(f"triad on {threads}, off likwid-bench by", abs(median(ratios) - 1), 0.1, spread(ratios))
    profile, errors = measure("here", "off", iter, print), []
    for stencil in STENCILS:
        in_core = measure_in_core(stencil, profile)
        (folder / "stencil.c").write_text(c_source(stencil))
        program, own = build(folder / "stencil.c", folder), []
        for footprint, threads in ((2**22, 1), (2**22, 2), (2**28, 1), (2**28, 2)):
            size = size_for(stencil, footprint)
            measured = median(
                float(re.findall(r"gflops (\S+)", run_pinned(program, threads, size))[0]) for _ in range(3)
            )
            own.append(ecm_of(stencil, profile, in_core, size, None, threads)["gflops"] / measured - 1)
        print(
            f"  {stencil}: 4 MiB on 1 and 2, 256 MiB on 1 and 2:",
            *(f"{error:+.0%}" for error in own),
            flush=True,
        )
        errors += map(abs, own)
    result(
        "median error of the ECM model",
        median(errors),
        0.1,
        f"{sum(e <= 0.1 for e in errors)} of {len(errors)} within it",
    )
