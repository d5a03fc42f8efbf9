"""The forward filter beside hmmlearn, and the phases of real jobs beside plain thresholds."""

import json
import re
import subprocess
import time
from pathlib import Path

import numpy as np
from harness import EXAMPLES, MPIRUN, TRIMTAB, example, result, scratch
from hmmlearn.hmm import GaussianHMM

from trimtab.core.phases import PHASES, activity_of
from trimtab.core.records import Hmm, PhaseModel
from trimtab.rules.phases.forward import ForwardFilter
from trimtab.rules.phases.general import GENERAL
from trimtab.rules.phases.tracker import Tracker
from trimtab.store.folder import find_run

TASKS = 10_000
TOOLS = """
head -c 40000000 /dev/urandom > noise
for round in 1 2 3; do
    echo waiting $(date +%s.%N); sleep 1.5
    echo compute $(date +%s.%N); timeout 2.5 awk 'BEGIN { while (1) x += sin(++i) }'
    echo I/O $(date +%s.%N); timeout 1.5 sh -c \\
        'while dd if=noise of=copy bs=64k conv=fsync status=none; do :; done'
done; true
"""
JOBS = {
    "Python, two workers": [*example("phased.py", 3), "2"],
    "LAMMPS, two ranks, text dumps": [
        *MPIRUN,
        "-np",
        "2",
        "lmp",
        "-in",
        str(EXAMPLES / "in.phased"),
        "-log",
        "none",
    ],
    "awk, dd and sleep": ["sh", "-c", TOOLS],
}


def filter_speed() -> None:
    peer, ours = GaussianHMM(len(GENERAL.names)), ForwardFilter(GENERAL)
    peer.startprob_, peer.transmat_, peer.means_ = ours.start, ours.transitions, np.array(GENERAL.means)
    peer.covars_ = np.array(GENERAL.variances)
    values = np.random.default_rng(0).random((ours.features, TASKS))
    begun = time.perf_counter()
    theirs = np.array([peer.predict_proba(column[None])[0] for column in values.T])
    peer_seconds, times = time.perf_counter() - begun, []
    for _ in range(21):
        begun = time.perf_counter()
        ours.ahead(found := ours.step(ours.start[:, None], ours.log_densities(values)))
        times.append(time.perf_counter() - begun)
    detail = f"{peer_seconds:.2f} s against {1000 * np.median(times):.2f} ms"
    result(
        "hmmlearn, a call per task / the filter", peer_seconds / np.median(times), 1000, detail, at_least=True
    )
    result("  largest difference × 1e9", 1e9 * (error := abs(found.T - theirs).max()), 1, f"{error:.1e}")


def record(command: list[str]) -> list[tuple[float, str]]:
    """When each phase truly began, by the clock."""
    done = subprocess.run(
        [TRIMTAB, "run", "--observe", "--", *command], capture_output=True, text=True, check=True
    )
    marks = re.findall(r"^(waiting|compute|I/O) ([\d.]+)$", done.stdout + done.stderr, re.MULTILINE)
    marks = sorted((float(when), name.replace("I/O", "io")) for name, when in marks)
    return [mark for i, mark in enumerate(marks) if not i or mark[1] != marks[i - 1][1]]


def filtered(model: Hmm, activity: np.ndarray) -> np.ndarray:
    """As the agent labels each tick when it is taken."""
    tracker = Tracker(model)
    names = (PHASES[tracker.update(["job"], row[:, None]).phase] for row in activity)
    # While LAMMPS's first rank sleeps, the other waits for it in MPI.
    return np.array(["waiting" if name == "communication" else activity_of(name) for name in names])


def judge(name: str, command: list[str], folder: Path) -> None:
    for _ in range(2):
        record(command)
    with find_run(folder / "runs", "last") as run:
        own = run.records(PhaseModel)[0]
    marks = record(command)
    with find_run(folder / "runs", "last") as run:
        ticks, changes = (
            list(run.ticks(["activity"])),
            np.array([at - run.job.started_unix for at, _ in marks]),
        )
    times, activity = np.array([t.time for t in ticks]), np.array([t.block.values[t.at, 0] for t in ticks])
    middles = np.append(times[0] - 0.1, (times[1:] + times[:-1]) / 2)
    known = middles > changes[0]
    truth = np.array([name for _, name in marks])[changes.searchsorted(middles) - 1]
    # I/O above 1 MB/s, or blocked; else half a CPU in use.
    plain = np.where(activity[:, 3] > 0.3, "io", np.where(activity[:, 0] > 0.5, "compute", "waiting"))
    assert own.model, own.problem
    labels = filtered(own.model, activity)
    shares = [100 * (x == truth)[known].mean() for x in (labels, filtered(GENERAL, activity), plain)]
    detail = (
        f"{known.sum()} ticks, {own.states} states; general model {shares[1]:.1f}, thresholds {shares[2]:.1f}"
    )
    result(f"{name}: % of ticks right", shares[0], 95, detail, at_least=True)
    delays = [
        1 + np.append(labels[times > at] == new, True).argmax()
        for at, (_, new) in zip(changes, marks, strict=True)
    ]
    result("  most ticks until a change is seen", max(delays[1:]), 3)
    listed = json.loads(subprocess.check_output([TRIMTAB, "report", "last", "--json"]))["phases"]
    worst = max(min(abs(phase["start"] - at) for phase in listed) for at in changes[1:])
    print(f"  the report dates each within {worst:.2f} s, and has {len(listed)} phases for {len(marks)}")


filter_speed()
with scratch() as home:
    for job in JOBS.items():
        judge(*job, home)
