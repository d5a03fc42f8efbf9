"""What the rules saw at each look, as samples, so that a run can be explained and replayed."""

from collections.abc import Iterable

import numpy as np

from ...core.catalogue import JOB_LOOKS, OTHER_INPUTS, THREAD_LOOKS
from ...core.samples import Samples
from ...sensors.signals import Signals

_OF_JOB = [metric.name for metric in JOB_LOOKS.metrics]
_OF_THREADS = [metric.name for metric in THREAD_LOOKS.metrics]


def unusual(metrics: Iterable[str]) -> list[str]:
    """Those of a rule base's metrics that are not kept for every run."""
    return sorted(set(metrics).difference(_OF_JOB, _OF_THREADS))


def trail(view: Signals, others: Iterable[str]) -> list[Samples]:
    values = np.empty((len(_OF_THREADS), len(view.keys)))
    for i, name in enumerate(_OF_THREADS):
        values[i] = view.value(name)
    found = [
        Samples(JOB_LOOKS.name, view.end, ["job"], np.array([[view.value(name) for name in _OF_JOB]], float)),
        Samples(THREAD_LOOKS.name, view.end, view.keys, values.T),
    ]
    rows: dict[str, float] = {}
    for name in others:
        if isinstance(value := view.value(name), np.ndarray):
            rows |= {f"{key} {name}": own for key, own in zip(view.keys, value.tolist(), strict=True)}
        else:
            rows[f"job {name}"] = value
    if rows:
        found.append(Samples(OTHER_INPUTS.name, view.end, list(rows), np.array([*rows.values()])[:, None]))
    return found
