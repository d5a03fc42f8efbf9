"""What earlier runs are worth: a quicker repair, and contracts."""

import json
import os
import statistics
import subprocess
from pathlib import Path

from harness import CPUS, TRIMTAB, example, lammps, result, scratch, spread, stencil

from trimtab.store.reader import Run

PAIRS = 5
NORMAL, SLOWED = 40, 8
STEPS = 8000


def run(*arguments: str) -> dict:
    done = subprocess.run([TRIMTAB, "run", *arguments], capture_output=True, text=True, check=True)
    report = json.loads(subprocess.check_output([TRIMTAB, "report", "last", "--json"]))
    return report | {"printed": done.stdout, "began": _started_unix(report["path"])}


def _started_unix(path: str) -> float:
    with Run(Path(path)) as stored:
        return stored.job.started_unix


def repair_delay(*arguments: str) -> float:
    """From the start of the first compute phase, if the job prints that, or else of the job."""
    report = run(*arguments)
    marks = [float(line.split()[1]) for line in report["printed"].splitlines() if line.startswith("compute ")]
    return report["actions"][0]["at"] - (marks[0] - report["began"] if marks else 0)


def sooner(name: str, *arguments: str) -> None:
    pairs = []
    for pair in range(PAIRS):
        os.environ["TRIMTAB_HOME"] = str(Path(f"{name}{pair}").absolute())
        pairs.append((repair_delay(*arguments), repair_delay(*arguments)))
    first, second = zip(*pairs, strict=True)
    detail = f"first {spread(first)} s, second {spread(second)} s"
    detail += f"; sooner in {sum(b < a for a, b in pairs)} of {PAIRS}"
    result(
        f"{name}: second run's delay / first's",
        statistics.median(second) / statistics.median(first),
        1,
        detail,
    )


def contracts() -> None:
    """The job takes its size from the environment, so that every run has the same command."""
    command = ["sh", "-c", f"exec {' '.join(lammps(0)[2:]).replace('steps 0', 'steps $STEPS')}"]
    flagged, walls = {1.0: [], 1.3: []}, []
    for i in range(3 + NORMAL + SLOWED):
        size = 1.3 if i > 3 and (i - 3) % (1 + NORMAL // SLOWED) == NORMAL // SLOWED else 1.0
        os.environ["STEPS"] = str(round(STEPS * size))
        report = run("--", *command)
        walls += [report["wall_seconds"]] * (size == 1)
        flagged[size] += [any(finding["kind"] == "contract" for finding in report["findings"])] * (i >= 3)
    detail = f"of {len(flagged[1.0])}; they took {spread(walls)} s"
    result("share of normal runs flagged", statistics.mean(flagged[1.0]), 0.05, detail)
    result(
        "share of runs with 30% more work flagged",
        statistics.mean(flagged[1.3]),
        1,
        f"of {SLOWED}",
        at_least=True,
    )


with scratch():
    sooner("Two workers on one CPU", "--", "taskset", "-c", str(CPUS[0]), *example("phased.py", 1), "2")
    sooner(
        "A spinning team on one CPU",
        "--cpus",
        str(CPUS[0]),
        "--",
        "env",
        f"GOMP_CPU_AFFINITY={CPUS[0]}",
        *stencil(15000),
    )
    contracts()
