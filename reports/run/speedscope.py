"""A run's sampled stacks in speedscope's file format (speedscope.app/file-format-schema.json)."""

from typing import Any

from ...control.functions import stacks_of
from ...core.errors import UserError
from ...core.records import StackSamples
from ...store.reader import Run


def speedscope(run: Run) -> dict[str, Any]:
    """The samples are weighted by CPU time, and are in no order of time."""
    index: dict[tuple[str, str], int] = {}
    frames: list[dict[str, Any]] = []
    samples, weights = [], []
    for stack, seconds in stacks_of(run.records(StackSamples)):
        for frame in stack:
            if index.setdefault((frame.name, frame.file), len(frames)) == len(frames):
                frames.append(
                    {"name": frame.name, "file": frame.file} | ({"line": frame.line} if frame.line else {})
                )
        samples.append([index[frame.name, frame.file] for frame in stack])
        weights.append(seconds)
    if not samples:
        raise UserError(f"run {run.job.key} has no sampled functions; start it with `trimtab run --profile`")
    name = f"{run.job.program or run.job.argv[0]} ({run.job.key})"
    profile = {
        "type": "sampled", "name": name, "unit": "seconds", "startValue": 0, "endValue": sum(weights),
        "samples": samples, "weights": weights,
    }  # fmt: skip
    return {
        "$schema": "https://www.speedscope.app/file-format-schema.json",
        "name": name,
        "exporter": "trimtab",
        "shared": {"frames": frames},
        "profiles": [profile],
    }
