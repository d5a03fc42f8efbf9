"""What the rules saw at each evaluation, as samples, so that a run can be explained and replayed."""

from collections.abc import Iterable

import numpy as np

from ...core.samples import Samples
from ...sensors.derived import JOB_INPUTS, OTHER_INPUTS, THREAD_INPUTS
from ...sensors.signals import Signals

_OF_JOB = [metric.name for metric in JOB_INPUTS.metrics]
_OF_THREADS = [metric.name for metric in THREAD_INPUTS.metrics]


def uncommon_inputs(metrics: Iterable[str]) -> list[str]:
    """Those of a rule base's metrics that are not kept for every run."""
    return sorted(set(metrics).difference(_OF_JOB, _OF_THREADS))


def input_samples(signals: Signals, others: Iterable[str]) -> list[Samples]:
    values = np.empty((len(_OF_THREADS), len(signals.keys)))
    for i, name in enumerate(_OF_THREADS):
        values[i] = signals.value(name)
    found = [
        Samples(
            JOB_INPUTS.name,
            signals.end,
            ["job"],
            np.array([[signals.value(name) for name in _OF_JOB]], float),
        ),
        Samples(THREAD_INPUTS.name, signals.end, signals.keys, values.T),
    ]
    rows: dict[str, float] = {}
    for name in others:
        if isinstance(value := signals.value(name), np.ndarray):
            rows |= {f"{key} {name}": own for key, own in zip(signals.keys, value.tolist(), strict=True)}
        else:
            rows[f"job {name}"] = value
    if rows:
        found.append(Samples(OTHER_INPUTS.name, signals.end, list(rows), np.array([*rows.values()])[:, None]))
    return found
