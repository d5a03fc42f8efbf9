"""The forward filter of a Gaussian hidden Markov model, over many tasks at once. It never looks ahead."""

import numpy as np

from ...core.records import Hmm
from ...core.samples import Floats


class ForwardFilter:
    """Its arrays have a column for each task."""

    def __init__(self, model: Hmm) -> None:
        """Raises ValueError for a model that contradicts itself."""
        self.start, self.transitions, means, variances = (
            np.array(part, float) for part in (model.start, model.transitions, model.means, model.variances)
        )
        states = len(model.names)
        chances = np.vstack([self.start, self.transitions])
        if not (
            chances.shape == (states + 1, states)
            and (chances >= 0).all()
            and np.allclose(chances.sum(axis=1), 1)
            and means.shape == variances.shape == (states, means.shape[-1])
            and (abs(means) < 1e100).all()
            and ((variances > 1e-100) & (variances < 1e100)).all()
        ):
            raise ValueError("its arrays contradict each other")
        self.features = means.shape[1]
        constants = means**2 / variances + np.log(2 * np.pi * variances)
        self._weights = np.hstack([-0.5 / variances, means / variances, -0.5 * constants])

    def log_densities(self, values: Floats) -> Floats:
        """States by tasks, from features by tasks. A feature that is missing counts for no state."""
        known = np.isfinite(values)
        values = np.where(known, values, 0.0)
        return self._weights @ np.concatenate([values * values, values, known])

    def step(self, expected: Floats, log_densities: Floats) -> Floats:
        """Each state's probability now. `expected` is `start`, or `ahead` of the last step."""
        # The floor keeps a sample that only an impossible state fits from making every chance zero.
        joint = np.log(np.maximum(expected, 1e-300)) + log_densities
        joint -= joint.max(axis=0)
        # Below this, exp takes a slow path to a number that is as good as zero.
        np.exp(np.maximum(joint, -700, out=joint), out=joint)
        joint /= joint.sum(axis=0)
        return joint

    def ahead(self, probabilities: Floats) -> Floats:
        """Each state's probability one tick later."""
        return self.transitions.T @ probabilities
