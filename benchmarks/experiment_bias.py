"""An experiment's times beside hyperfine's of the same commands, in turns, on one CPU and on all."""

import json
import os
import statistics
import subprocess
from pathlib import Path

from harness import result, scratch, spread, stencil

from trimtab.clients.runs import open_run
from trimtab.experiments.loader import load_spec
from trimtab.experiments.results import Experiment
from trimtab.experiments.runner import Runner

BLOCKS = int(os.environ.get("BLOCKS", 30))
SPEC = """
methods: {m: {run: './stencil 400 {steps}'}}
factors: {threads: [1, 2], steps: [250, 1000]}
"""


def hyperfine(threads: str, steps: str) -> float:
    command = ["hyperfine", "--shell=none", "--runs=1", "--export-json=bare.json", f"./stencil 400 {steps}"]
    subprocess.run(command, env=os.environ | {"OMP_NUM_THREADS": threads}, capture_output=True, check=True)
    return json.loads(Path("bare.json").read_text())["results"][0]["mean"]


with scratch() as folder:
    stencil(0)
    Path("bias.yaml").write_text(f"{SPEC}blocks: {BLOCKS}")
    experiment = Experiment.begin(load_spec(Path("bias.yaml")), folder)
    runner, bare = Runner(experiment, open_run, dict(os.environ)), {}
    for trial in experiment.remaining():
        for turn in ("bare", "experiment") if trial.block % 2 else ("experiment", "bare"):
            if turn == "bare":
                bare[trial.number] = hyperfine(**trial.setting)
            else:
                runner.run([trial], lambda _: None)
    for threads in "12":
        for steps in ("250", "1000"):
            own = [r for r in experiment.results() if r.setting == {"threads": threads, "steps": steps}]
            ratio = statistics.median(r.values["time"] / bare[r.trial] for r in own)
            detail = f"ratio {ratio:.3f}; bare {spread([bare[r.trial] for r in own])} s"
            result(f"{threads} threads, {steps} steps: distance from bare runs", abs(ratio - 1), 0.05, detail)
