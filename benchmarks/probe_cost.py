"""What the probe adds to one parallel region. Teams of one show it best: they vary the least."""

import subprocess
from pathlib import Path

from harness import TRIMTAB, result, scratch

# The fastest of many batches, in nanoseconds a region. The clause asks for two threads, so that the probe
# does all its work, and OMP_THREAD_LIMIT then gives one.
SOURCE = """
#include <omp.h>
#include <stdio.h>
int main(void) {
    double best = 1;
    for (int batch = 0; batch < 400; batch++) {
        double begun = omp_get_wtime();
        for (int i = 0; i < 5000; i++) {
#pragma omp parallel num_threads(2)
            __asm__ volatile("");
        }
        double seconds = (omp_get_wtime() - begun) / 5000;
        best = seconds < best ? seconds : best;
    }
    printf("%f\\n", best * 1e9);
}
"""


def nanoseconds(*prefix: str) -> float:
    command = [*prefix, "env", "OMP_THREAD_LIMIT=1", "KMP_WARNINGS=0", "./empty"]
    return float(subprocess.run(command, capture_output=True, check=True).stdout)


with scratch():
    Path("empty.c").write_text(SOURCE)
    for compiler in ("gcc", "clang"):
        subprocess.run([compiler, "-O2", "-fopenmp", "empty.c", "-o", "empty"], check=True)
        pairs = [(nanoseconds(), nanoseconds(TRIMTAB, "run")) for _ in range(3)]
        alone, probed = map(min, zip(*pairs, strict=True))
        result(
            f"{compiler}, ns added to a region",
            probed - alone,
            100,
            f"{alone:.0f} alone; {probed:.0f} probed",
        )
