"""The model for a program that has none of its own. It is set from what each phase means, not trained."""

import numpy as np

from ...core.records import Hmm

STAY = 0.9
# Each state's name, how often it is entered, and the mean and sd of each of the catalogue's ACTIVITY.
# fmt: off
_STATES = (
    #                      busy          contention    system        I/O           MPI           width
    ("compute",       4.0, (1.00, 0.25), (0.02, 0.11), (0.05, 0.35), (0.05, 0.17), (0.10, 0.30), (0.3, 0.8)),
    ("contended",     1.0, (1.00, 0.25), (0.55, 0.17), (0.05, 0.35), (0.05, 0.17), (0.20, 0.35), (0.3, 0.8)),
    ("communication", 0.5, (1.00, 0.25), (0.02, 0.11), (0.05, 0.35), (0.05, 0.17), (0.95, 0.15), (0.3, 0.8)),
    ("io",            1.0, (0.90, 0.30), (0.10, 0.22), (0.50, 0.45), (0.80, 0.20), (0.10, 0.35), (0.3, 0.8)),
    ("io",            1.0, (0.10, 0.30), (0.05, 0.22), (0.10, 0.35), (0.75, 0.22), (0.05, 0.35), (0.3, 0.8)),
    ("waiting",       2.5, (0.03, 0.22), (0.02, 0.15), (0.03, 0.35), (0.05, 0.17), (0.05, 0.30), (0.3, 0.8)),
)
# fmt: on


def _general() -> Hmm:
    entries, shapes = np.array([state[1] for state in _STATES]), np.array([state[2:] for state in _STATES])
    same = np.eye(len(_STATES))
    moves = entries * (1 - same)
    return Hmm(
        names=[state[0] for state in _STATES],
        start=(entries / entries.sum()).tolist(),
        transitions=(STAY * same + (1 - STAY) * moves / moves.sum(axis=1, keepdims=True)).tolist(),
        means=shapes[:, :, 0].tolist(),
        variances=(shapes[:, :, 1] ** 2).tolist(),
    )


GENERAL = _general()
