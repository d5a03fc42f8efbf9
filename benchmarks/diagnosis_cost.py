"""What sampling functions costs a job, and how close the peak comes to the kernel's for a short spike.

The cost is CPU time: all that trimtab's processes use with --profile, less what they use without it, over
the job's. That is what a job loses when it has no CPU to spare. The kernel's interrupts are the job's own
time, so the work that it gets done in each CPU second is compared too.
"""

import json
import resource
import statistics
import subprocess
import sys
from pathlib import Path

from harness import TRIMTAB, result, scratch, spread

PAIRS = int(sys.argv[1]) if sys.argv[1:] else 5
CPU_SECONDS = 10
NATIVE = f"""
#include <math.h>
#include <stdio.h>
#include <time.h>
int main(void) {{
    long rounds = 0;
#pragma omp parallel num_threads(2) reduction(+ : rounds)
    for (volatile double sum = 0; clock() < {CPU_SECONDS} * CLOCKS_PER_SEC; rounds++)
        for (int i = 0; i < 50000; i++) sum += sin(i);
    printf("%ld", rounds);
}}
"""
PYTHON = f"""
import os, time
child, rounds = os.fork(), 0
while time.process_time() < {CPU_SECONDS / 2}:
    sum(i for i in range(20000))
    rounds += 1
if child:
    os.wait()
    print(rounds)
"""
# Two processes each hold 100 MiB. One then takes 60 MiB more and gives it back, in about 50 ms.
SPIKE = """
import os, time
child = os.fork()
kept = b"x" * (100 << 20)
time.sleep(2)
if child:
    began = time.perf_counter()
    b"x" * (60 << 20)
    print(time.perf_counter() - began)
time.sleep(1)
if child:
    os.wait()
"""


def last_report() -> dict:
    return json.loads(subprocess.check_output([TRIMTAB, "report", "last", "--json"]))


def measure(command: list[str], *options: str) -> tuple[float, float]:
    """Trimtab's CPU seconds, and the job's rounds."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run(
        [TRIMTAB, "run", "--observe", *options, "--", *command], capture_output=True, check=True
    )
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    report = last_report()
    assert report["functions"] or not options, done.stderr
    used = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return used - report["cpu_seconds"], float(done.stdout)


def sampling_cost(name: str, command: list[str]) -> None:
    pairs = [(measure(command), measure(command, "--profile")) for _ in range(PAIRS)]
    shares = [(sampled[0] - plain[0]) / CPU_SECONDS for plain, sampled in pairs]
    work = [sampled[1] / plain[1] for plain, sampled in pairs]
    detail = f"{spread(shares)}; its work in a CPU second {spread(work)}"
    result(f"sampling {name}, over the job's CPU time", statistics.median(shares), 0.02, detail)


def spike() -> None:
    """The peer is the peak of a cgroup that holds only the job."""
    v1 = Path("/sys/fs/cgroup/memory")
    group = (v1 if v1.is_dir() else v1.parent) / "trimtab-spike"
    ratios, lengths = [], []
    for _ in range(PAIRS):
        group.mkdir()
        inside = ["sh", "-c", f'echo $$ > {group}/cgroup.procs; exec "$@"', "sh", sys.executable, "-c", SPIKE]
        lengths.append(
            float(subprocess.check_output([TRIMTAB, "run", "--", *inside], stderr=subprocess.DEVNULL))
        )
        kernels = int((group / ("memory.max_usage_in_bytes" if v1.is_dir() else "memory.peak")).read_text())
        group.rmdir()
        ratios.append(last_report()["memory"]["peak_bytes"] / kernels)
    worst = max(abs(ratio - 1) for ratio in ratios)
    result(
        "the peak's worst error", worst, 0.05, f"ratio {spread(ratios)}; the spike lasted {spread(lengths)} s"
    )


with scratch():
    spike()
    Path("native.c").write_text(NATIVE)
    subprocess.run(["cc", "-O2", "-g", "-fopenmp", "native.c", "-o", "native", "-lm"], check=True)
    sampling_cost("two C threads", ["./native"])
    sampling_cost("two Python processes", [sys.executable, "-c", PYTHON])
