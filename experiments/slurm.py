"""Runs an experiment as a Slurm job array. Each task of it runs one block, in that block's order."""

import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping

from ..core.cpulist import format_cpulist
from ..core.errors import UserError
from .results import Experiment

_JOB_FILE = "slurm-job"
_PLANNED_FILE = "slurm-job-trials"


def sbatch_command(experiment: Experiment, blocks: set[int]) -> list[str]:
    """The file's own options come last, and so win."""
    spec = experiment.spec
    most = {
        name: max(map(int, spec.factors[name].levels)) if name in spec.factors else 1
        for name in ("ranks", "threads")
    }
    run = shlex.join([sys.executable, "-P", "-m", "trimtab.clients", "experiment", "block", spec.name])
    # Runs that are compared by a file must not write it at once.
    throttle = "%1" if spec.outputs else ""
    return [
        "sbatch", "--parsable", f"--array={format_cpulist(blocks)}{throttle}", f"--job-name={spec.name}",
        f"--ntasks={most['ranks']}", f"--cpus-per-task={most['threads']}", f"--chdir={experiment.source}",
        f"--output={str(experiment.folder).replace('%', '%%')}/logs/block-%a.log", *spec.slurm,
        "--wrap", f'exec {run} "$SLURM_ARRAY_TASK_ID"',
    ]  # fmt: skip


def submit(experiment: Experiment, environment: Mapping[str, str]) -> str:
    """Gives the job's id. If one is already in the queue, that is all."""
    if not shutil.which("sbatch"):
        raise UserError("there is no sbatch here; run this on a login node, or leave out --slurm")
    # An adaptive design's last round may linger in the queue when its next is submitted.
    path, planned = experiment.folder / _PLANNED_FILE, str(len(experiment.spec.trials))
    if (path.exists() and path.read_text() != planned) or not queued(experiment):
        blocks = {trial.block for trial in experiment.remaining()}
        done = subprocess.run(
            sbatch_command(experiment, blocks), env=environment, capture_output=True, text=True
        )
        if done.returncode:
            raise UserError(
                f"Slurm refused the job ({' '.join(done.stderr.split())}); check its options for sbatch"
            )
        (experiment.folder / _JOB_FILE).write_text(done.stdout.strip().partition(";")[0])
        path.write_text(planned)
    return (experiment.folder / _JOB_FILE).read_text()


def queued(experiment: Experiment) -> bool:
    """A controller that does not answer may still have the job."""
    if not (path := experiment.folder / _JOB_FILE).exists():
        return False
    done = subprocess.run(
        ["squeue", "--noheader", "--format=%i", f"--jobs={path.read_text()}"], capture_output=True, text=True
    )
    return bool(done.stdout.strip()) or (done.returncode != 0 and "Invalid job id" not in done.stderr)
