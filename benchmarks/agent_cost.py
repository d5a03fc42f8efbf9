"""The agent at 1 Hz on a node with 64 processes of 4 threads, beside its peers, all in the same seconds.

Usage: agent_cost.py [PROCESSES]
"""

import contextlib
import subprocess
import sys
import time
from pathlib import Path

import psutil
from harness import TRIMTAB, free_address, result, scrape, scratch, started

SECONDS = 50  # one whole cycle of the slowest sensors
LOADING_SECONDS = 30  # by then the aggregator has loaded its libraries
PROCESSES = int(sys.argv[1]) if sys.argv[1:] else 64
# Every thread wakes twice a second, so that no reader can skip it as unchanged.
WORKLOAD = f"""
import os, threading, time
def work():
    while True:
        time.sleep(0.5)
def process():
    with open("/proc/self/comm", "w") as name:
        name.write("workload")
    for _ in range(3):
        threading.Thread(target=work).start()
    work()
for _ in range({PROCESSES - 1}):
    if os.fork() == 0:
        break
process()
"""
# The floor: the files that the agent reads every second, held open, and read once a second.
BARE = """
#include <fcntl.h>
#include <unistd.h>
int main(int count, char **paths) {
    static char text[65536];
    int files[count];
    for (int i = 1; i < count; i++) files[i] = open(paths[i], O_RDONLY);
    for (;; sleep(1))
        for (int i = 1; i < count; i++) pread(files[i], text, sizeof text, 0);
}
"""
NODE_FILES = ("stat", "loadavg", "meminfo", "vmstat", "diskstats", "net/dev", "pressure/cpu", "pressure/io")
COLLECTORS = ("cpu", "meminfo", "vmstat", "stat", "diskstats", "netdev", "loadavg", "pressure")


def cpu_ms(process: psutil.Process) -> float:
    files = Path(f"/proc/{process.pid}/task").glob("*/schedstat")
    return sum(int(file.read_text().split()[0]) for file in files) / 1e6


with scratch(), contextlib.ExitStack() as stack:
    workload = stack.enter_context(started([sys.executable, "-c", WORKLOAD]))
    time.sleep(1 + PROCESSES / 64)
    folders = [Path(f"/proc/{process.pid}") for process in (workload, *workload.children())]
    pids = ",".join(folder.name for folder in folders)
    patterns = ("stat", "io", "task/*/stat", "task/*/schedstat")
    files = [str(path) for folder in folders for pattern in patterns for path in folder.glob(pattern)]
    files += [f"/proc/{name}" for name in NODE_FILES]
    subprocess.run(["cc", "-O2", "-w", "-xc", "-", "-o", "bare"], input=BARE, text=True, check=True)
    addresses = node, processes, ours = free_address(), free_address(), free_address()
    Path("groups.yaml").write_text('process_names: [{name: "{{.Comm}}{{.PID}}", comm: [workload]}]')
    commands = {
        "node_exporter": [
            "prometheus-node-exporter", f"--web.listen-address={node}", "--collector.disable-defaults",
            *(f"--collector.{name}" for name in COLLECTORS), "--collector.vmstat.fields=.*",
        ],
        "process-exporter": [
            "prometheus-process-exporter", "-web.listen-address", processes, "-gather-smaps=false",
            "-config.path", "groups.yaml",
        ],
        "bare reads in C": ["prlimit", f"-n{len(files) + 64}", "./bare", *files],
        "sadc": ["/usr/lib/sysstat/sadc", "-S", "DISK", "1", "999", "sadc.out"],
        "pidstat": ["pidstat", "-h", "-t", "-u", "-r", "-d", "-w", "-p", pids, "1"],
        "aggregator": [TRIMTAB, "aggregator", "--metrics", ours],
        "agent": [TRIMTAB, "agent", "--interval", "1"],
    }  # fmt: skip
    running = {name: stack.enter_context(started(command)) for name, command in commands.items()}
    time.sleep(3)
    running["watch"] = stack.enter_context(started([TRIMTAB, "watch", "--observe", str(workload.pid)]))
    time.sleep(LOADING_SECONDS)

    before, begun = {name: cpu_ms(process) for name, process in running.items()}, time.monotonic()
    for second in range(SECONDS):
        for address in addresses:
            scrape(address)
        time.sleep(max(begun + second + 1 - time.monotonic(), 0))
    cpu = {name: (cpu_ms(process) - before[name]) / SECONDS for name, process in running.items()}
    rss = {name: process.memory_info().rss / 2**20 for name, process in running.items()}

for name in running:
    print(f"  {name:18}{cpu[name]:6.2f} ms a second {rss[name]:6.1f} MiB")
exporters = ("node_exporter", "process-exporter")
service = cpu["agent"] + cpu["aggregator"]
result("agent and aggregator CPU / the two exporters", service / sum(cpu[name] for name in exporters), 0.2)
result("agent CPU / sadc + pidstat", cpu["agent"] / (cpu["sadc"] + cpu["pidstat"]), 0.25)
result("agent RSS / the two exporters", rss["agent"] / sum(rss[name] for name in exporters), 1.1)
result("agent CPU / the bare reads in C", cpu["agent"] / cpu["bare reads in C"], 2)
