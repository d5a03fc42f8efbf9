"""`python -m trimtab.rules.patterns.training` writes the network's weights."""

import json
import warnings

import numpy as np
from sklearn.neural_network import MLPClassifier

from .features import features
from .network import CLASSES, WEIGHTS, Layer
from .synthetic import examples

EXAMPLES = 8000
HIDDEN = 24


def train() -> MLPClassifier:
    windows, labels = examples(EXAMPLES, seed=0)
    wanted = np.array([[name in label.values() for name in CLASSES] for label in labels])
    network = MLPClassifier((HIDDEN,), alpha=0.01, learning_rate_init=0.02, max_iter=60, random_state=0)
    with warnings.catch_warnings(action="ignore"):  # that it might have gone on a little longer
        return network.fit(features(windows), wanted)


def layers_of(network: MLPClassifier) -> list[Layer]:
    return list(zip(network.coefs_, network.intercepts_, strict=True))


if __name__ == "__main__":
    WEIGHTS.write_text(
        json.dumps([[part.round(4).tolist() for part in layer] for layer in layers_of(train())]) + "\n"
    )
