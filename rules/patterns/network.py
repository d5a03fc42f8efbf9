"""Names the pattern of each window of accesses, with the weights that training.py wrote."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray

from ...core.samples import Floats
from .features import features

WEIGHTS = Path(__file__).with_name("weights.json")
GROUPS = {
    "pattern": ("sequential", "strided", "random"),
    "access": ("reading", "writing", "both"),
    "sizes": ("uniform", "varying"),
}
CLASSES = [name for names in GROUPS.values() for name in names]
Layer = tuple[Floats, Floats]
"""Weights and biases."""


@cache
def shipped() -> list[Layer]:
    return [
        (np.array(weights), np.array(biases)) for weights, biases in msgspec.json.decode(WEIGHTS.read_bytes())
    ]


def evaluate(layers: Sequence[Layer], values: Floats) -> Floats:
    """As scikit-learn's MLPClassifier does for several labels: ReLU inside, and logistic outputs."""
    for weights, biases in layers[:-1]:
        values = np.maximum(values @ weights + biases, 0)
    return 1 / (1 + np.exp(-np.clip(values @ layers[-1][0] + layers[-1][1], -30, 30)))


def classify(windows: NDArray[np.void], layers: Sequence[Layer] = ()) -> Floats:
    """Windows by CLASSES. The probabilities of each group sum to 1."""
    outputs = evaluate(layers or shipped(), features(windows))
    groups = np.split(outputs, np.cumsum([len(names) for names in GROUPS.values()])[:-1], axis=1)
    return np.hstack([group / group.sum(axis=1, keepdims=True) for group in groups])


def names_of(probabilities: Floats) -> dict[str, str]:
    """The likeliest of each group, for one window."""
    by_class = dict(zip(CLASSES, probabilities.tolist(), strict=True))
    return {group: max(names, key=by_class.__getitem__) for group, names in GROUPS.items()}
