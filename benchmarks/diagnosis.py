"""Runs slow and healthy jobs under `trimtab run`, and scores what is said of them.

Usage: diagnosis.py [-v] [PATTERN]. PATTERN chooses among names such as 'slow: the GIL', 'later: …' and
'healthy: … (idle)'. It needs root, for cgroups, and installs what the jobs need.
"""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from diagnosis_jobs import HEALTHY, LATER, SLOW, Job, prepare
from harness import TRIMTAB, limited, result, scratch

HANG_SECONDS = 20
PATIENCE_SECONDS = 120


class Outcome(NamedTuple):
    """What was said of one job."""

    named: bool
    """Whether its first finding is its cause."""
    cured: bool
    wrong: bool
    said: str


def run(job: Job, home: str) -> str:
    """Gives its stderr."""
    environment = os.environ | {"TRIMTAB_HOME": home}
    hangs = job.kinds in ("hung", "child_killed")
    with limited(job.limit) as entry:
        line = f"{entry} {job.line.replace('RUN', f'{shlex.quote(TRIMTAB)} run --')}"
        with subprocess.Popen(
            ["bash", "-c", line], stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE,
            text=True, errors="replace", env=environment, start_new_session=True,
        ) as shell:  # fmt: skip
            assert shell.stderr
            timer = threading.Timer(
                HANG_SECONDS if hangs else PATIENCE_SECONDS, os.killpg, [shell.pid, signal.SIGTERM]
            )
            timer.start()
            said = ""
            for said_now in shell.stderr:
                said += said_now
                if hangs and "It is hung" in said_now:
                    os.killpg(shell.pid, signal.SIGTERM)
            timer.cancel()
    return said


def score(job: Job) -> Outcome:
    home = tempfile.mkdtemp(dir=".")
    said = run(job, str(Path(home).absolute()))
    asked = [TRIMTAB, "report", "last", "--json"]
    environment = os.environ | {"TRIMTAB_HOME": str(Path(home).absolute())}
    report = json.loads(subprocess.run(asked, env=environment, capture_output=True, check=True).stdout)
    advice = "\n".join(report["advice"])
    if not job.kinds:
        return Outcome(True, True, bool(advice) or "hung" in said, said)
    # What the user reads first. A kill and what follows from it come in either order.
    shown = sorted((f for f in report["findings"] if f["text"] in said), key=lambda f: said.rindex(f["text"]))
    first = [f for f in shown if f["fatal"]] or shown[:1]
    named = any(finding["kind"] in job.kinds.split() for finding in first)
    if job.kinds in ("hung", "child_killed"):
        named &= "It is hung" in said
    return Outcome(named, bool(re.search(job.cure, advice)), bool(re.search(job.wrong, advice)), said)


def main() -> None:
    verbose, pattern = "-v" in sys.argv, next((word for word in sys.argv[1:] if word != "-v"), "")
    groups = {"slow": SLOW, "later": LATER, "healthy": HEALTHY}
    jobs = {
        f"{group}: {name}{' (idle)' if job.idle else ''}": job
        for group, members in groups.items()
        for name, job in members.items()
    }
    jobs = {name: job for name, job in jobs.items() if re.search(pattern, name)}
    outcomes: dict[str, Outcome] = {}

    def try_job(name: str) -> None:
        outcome = outcomes[name] = score(jobs[name])
        faults = {"cause not named": not outcome.named, "no cure": not outcome.cured, "wrong": outcome.wrong}
        failed = ", ".join(fault for fault, found in faults.items() if found)
        said = "".join(f"\n    {line}" for line in outcome.said.splitlines()) if failed or verbose else ""
        print(f"{name}: {failed.upper() or 'right'}{said}", flush=True)

    with scratch():
        prepare([job.line for job in jobs.values()])
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(try_job, [name for name, job in jobs.items() if job.idle]))
        for name in (name for name, job in jobs.items() if not job.idle):
            try_job(name)
    for group in groups:
        if own := [outcome for name, outcome in outcomes.items() if name.startswith(group)]:
            named, cured, wrong = (sum(outcome[i] for outcome in own) for i in range(3))
            if group != "healthy":
                detail = f"{named} of {len(own)}; the cure was given for {cured}"
                result(f"{group}: share with the cause named", named / len(own), 0.9, detail, at_least=True)
            result(f"{group}: jobs with wrong advice", wrong, 0, f"of {len(own)}")


if __name__ == "__main__":
    main()
