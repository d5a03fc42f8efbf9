"""`trimtab reduce` at 5% and ten ticks a frame, against a deadband with streaming zstd on the same trace."""

import json
import runpy
import subprocess
from pathlib import Path

import numpy as np
import zstandard
from harness import MPIRUN, TRIMTAB, lammps, result, scratch

from trimtab.core.traces import read_trace

ROOT = Path(__file__).resolve().parent.parent
EMMY = ROOT.parent / "shared/reference/traces/emmy-job1403244.csv.gz"
traces = runpy.run_path(str(ROOT / "tests/traces.py"))


def output(*arguments: object) -> str:
    return subprocess.run([TRIMTAB, *map(str, arguments)], capture_output=True, text=True, check=True).stdout


def deadband_bytes(path: Path, per_node: int) -> int:
    """Each node sends a value only once it has moved by the tolerance, as a count of steps of twice that.

    The counts are one byte each, with a code for a gap, and go through one zstd stream for each node, flushed
    every ten ticks. The better of two orders counts, and no name, time or header is charged.
    """
    trace = read_trace(path)
    times, tick = np.unique(trace.times, return_inverse=True)
    cube = np.full((len(times), len(trace.tasks), len(trace.metrics)), np.nan)
    cube[tick, trace.owners] = trace.values
    step = 0.1 * np.array([span or 1 for span in trace.ranges().values()])
    levels = np.rint((cube - np.fmin.reduce(trace.values)) / step)
    codes, held = np.empty(cube.shape, np.int8), np.zeros(cube.shape[1:])
    for i, level in enumerate(levels):
        codes[i] = np.nan_to_num(level - held, nan=-128)
        held = np.where(np.isnan(level), held, level)

    def size(order: tuple[int, int, int]) -> int:
        total = 0
        for first in range(0, len(trace.tasks), per_node):
            stream = zstandard.ZstdCompressor().compressobj()
            for start in range(0, len(times), 10):
                frame = codes[start : start + 10, first : first + per_node].transpose(order).tobytes()
                total += len(stream.compress(frame) + stream.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK))
        return total

    return min(size((0, 1, 2)), size((2, 1, 0)))


def reduced(name: str, path: Path, per_node: int) -> dict:
    found = json.loads(output("reduce", path, "--frames", "frames", "--tasks-per-node", per_node, "--json"))
    found["gain"] = (baseline := deadband_bytes(path, per_node)) / found["bytes"]
    print(f"{name}: raw {found['raw_bytes']:,} B, deadband {baseline:,} B, trimtab {found['bytes']:,} B")
    worst = traces["worst_errors"](traces["read_text"](path), output("restore", "frames")).max()
    result("  largest error / range", worst, 0.05)
    return found


with scratch() as folder:
    if EMMY.exists():
        result("  deadband / trimtab", reduced("Emmy", EMMY, 32)["gain"], 1.15, at_least=True)
    else:
        print(f"Emmy: skipped, since there is no {EMMY}")

    for name, phases in (("four phases that recur", 4), ("no phase twice", 600)):
        values = traces["lock_step"](600, 128, 50, phases=phases)
        found = reduced(f"Lock step, {name}", traces["write_trace"](folder / "a.csv", values), 64)
        result("  deadband / trimtab", found["gain"], 8, at_least=True)
        result("  float32 / trimtab", found["ratio"], 100, at_least=True)

    values = traces["master_and_workers"](200, 1024)
    found = reduced("A master and 1,023 workers", traces["write_trace"](folder / "b.csv", values), 64)
    print(f"  classes of {sorted(map(len, found['classes']))}, {len(found['outliers'])} outliers")
    faulty = traces["write_trace"](folder / "c.csv", traces["inject"](values, 100, 77, 500, 901))
    outliers = reduced("With faults in t77, t500 and t901 from time 100", faulty, 64)["outliers"]
    print("  outliers:", ", ".join(f"{outlier['task']} from {outlier['at']:g}" for outlier in outliers))
    result("  faults found", len({"t77", "t500", "t901"} & {o["task"] for o in outliers}), 3, at_least=True)

    job = [*MPIRUN, "--oversubscribe", "--mca", "mpi_yield_when_idle", "1", "-np", "8", *lammps(60000)[2:]]
    output("run", "--observe", "--tolerance", "0", "--", *job)
    (folder / "d.csv").write_text(output("export", "last", "--scope", "process"))
    found = reduced("LAMMPS on 8 ranks, its processes as recorded", folder / "d.csv", 64)
    print(f"  {found['ratio']:.1f}× smaller than float32, {found['gain']:.2f}× than the deadband")
    output("run", "--observe", "--", *job)
    live = json.loads(output("report", "last", "--json"))["reduction"]
    print(f"The same job live, every sensor: {live['bytes']:,} B, {live['ratio']:.1f}× smaller than float32")
