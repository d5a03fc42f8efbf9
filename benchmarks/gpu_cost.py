"""What eight busy GPUs add to the agent's cost. Two agents watch one job in the same seconds, and one of them
has the tests' stand-in for NVML, which costs less than a real driver does.

Usage: gpu_cost.py [PROCESSES]
"""

import contextlib
import subprocess
import sys
import time
from pathlib import Path

import psutil
from harness import EXAMPLES, TRIMTAB, result, scratch, started

SECONDS = 50
GPUS = 8
PROCESSES = int(sys.argv[1]) if sys.argv[1:] else 64
WORKLOAD = f"""
import os, threading, time
def work():
    while True:
        time.sleep(0.5)
for _ in range({PROCESSES - 1}):
    if os.fork() == 0:
        break
for _ in range(3):
    threading.Thread(target=work).start()
work()
"""


def cpu_ms(process: psutil.Process) -> float:
    files = Path(f"/proc/{process.pid}/task").glob("*/schedstat")
    return sum(int(file.read_text().split()[0]) for file in files) / 1e6


def serve(pids: list[int], second: int) -> None:
    """Each GPU has one process, and its figures change every second."""
    lines = [
        f"device -1 GPU-{i} {80 + (second * 7 + i) % 20} {9000 + second} 0 16384 300000 0 0"
        for i in range(GPUS)
    ]
    lines += [f"process {i} {pids[i % len(pids)]} 0 {8000 + second} 0" for i in range(GPUS)]
    Path("draft").write_text("\n".join(lines))
    Path("draft").replace("state")


with scratch() as folder, contextlib.ExitStack() as stack:
    source = EXAMPLES.parent / "tests/programs/nvml.c"
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-o", "libnvidia-ml.so.1"], check=True)
    workload = stack.enter_context(started([sys.executable, "-c", WORKLOAD]))
    time.sleep(1 + PROCESSES / 64)
    pids = [process.pid for process in (workload, *workload.children())]
    serve(pids, 0)
    worlds = {
        "without": ["env", f"TRIMTAB_HOME={folder}/without"],
        "with": [
            "env",
            f"TRIMTAB_HOME={folder}/with",
            f"LD_LIBRARY_PATH={folder}",
            f"NVML_STATE={folder}/state",
        ],
    }
    agents = {}
    for name, world in worlds.items():
        stack.enter_context(started([*world, TRIMTAB, "aggregator", "--metrics", "off"]))
        agents[name] = stack.enter_context(started([*world, TRIMTAB, "agent", "--interval", "1"]))
    time.sleep(4)
    for world in worlds.values():
        stack.enter_context(started([*world, TRIMTAB, "watch", "--observe", str(workload.pid)]))
    time.sleep(12)
    before = {name: cpu_ms(agent) for name, agent in agents.items()}
    for second in range(SECONDS):
        serve(pids, second)
        time.sleep(1)
    cpu = {name: (cpu_ms(agent) - before[name]) / SECONDS for name, agent in agents.items()}
    for name, agent in agents.items():
        print(f"  {name:8}{cpu[name]:6.2f} ms a second {agent.memory_info().rss / 2**20:6.1f} MiB")
    report = subprocess.run(
        [*worlds["with"], TRIMTAB, "report", "last"], capture_output=True, text=True
    ).stdout
    assert f"{GPUS} GPUs: busy" in report, report

result(f"agent CPU with {GPUS} GPUs / with none", cpu["with"] / cpu["without"], 1.5)
