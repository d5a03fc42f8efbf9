"""The services for half an hour, with jobs coming and going. Usage: soak.py [MINUTES]

Growth compares the medians of the last two thirds. In the first, libraries load and caches fill.
"""

import contextlib
import itertools
import statistics
import subprocess
import sys
import time
from pathlib import Path

import psutil
from harness import CPUS, TRIMTAB, free_address, result, scrape, scratch, started, stencil

MINUTES = float(sys.argv[1]) if sys.argv[1:] else 30
SPIN = "timeout 1 sh -c 'while :; do :; done'"
READ = "import os; f = os.open('data', 0); [os.pread(f, 99, i * i % 4000 * 4096) for i in range(9999)]"


def jobs() -> list[list[str]]:
    return [
        ["sh", "-c", "for i in $(seq 20); do sleep 0.1; done"],
        stencil(2000),
        ["taskset", "-c", str(CPUS[0]), "sh", "-c", f"{SPIN} & {SPIN}; wait"],
        [sys.executable, "-S", "-c", READ],
        ["sh", "-c", "dd if=data of=copy$$ bs=4k; rm copy$$; sleep 1; exit 3"],
        ["sh", "-c", "sleep 1; kill -9 $PPID"],
    ]


with scratch(), contextlib.ExitStack() as stack:
    Path("data").write_bytes(bytes(2**24))
    address = free_address()
    services = {
        "aggregator": stack.enter_context(started([TRIMTAB, "aggregator", "--metrics", address])),
        "agent": stack.enter_context(started([TRIMTAB, "agent"])),
    }
    time.sleep(5)
    # One job lasts throughout.
    stack.enter_context(started([TRIMTAB, "run", "sh", "-c", "while :; do sleep 5; done"]))
    readings: list[dict[tuple[str, str], float]] = []
    end = time.monotonic() + 60 * MINUTES
    for job in itertools.takewhile(lambda _: time.monotonic() < end, itertools.cycle(jobs())):
        subprocess.run([TRIMTAB, "run", "--", *job], stdin=subprocess.DEVNULL, capture_output=True)
        time.sleep(2)
        scrape(address)
        readings.append({})
        for name, service in services.items():
            assert service.status() != psutil.STATUS_ZOMBIE, f"the {name} has died"
            readings[-1][name, "MiB"] = service.memory_info().rss / 2**20
            readings[-1][name, "descriptors"] = service.num_fds()
            readings[-1][name, "threads"] = service.num_threads()
    stored = len(list(Path("runs").glob("*.trimtab"))) - 1

result("runs that were not stored", len(readings) - stored, 0, f"of {len(readings)}")
third = len(readings) // 3
for name, what in readings[0]:
    first, middle, last = (
        statistics.median(reading[name, what] for reading in readings[i * third : (i + 1) * third])
        for i in range(3)
    )
    result(
        f"{name}, growth in {what}", last - middle, 0.02 * middle, f"{first:.1f}, {middle:.1f}, {last:.1f}"
    )
