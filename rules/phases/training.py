"""Fits a program's own model, with hmmlearn."""

import logging
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core.phases import activity_of
from ...core.records import Hmm
from ...core.samples import Floats
from ...core.tolerances import DEFAULT_TOLERANCE
from .forward import ForwardFilter
from .general import GENERAL, STAY

MAX_STATES = 8
TICKS_PER_STATE = 12
MIN_TICKS = 3 * TICKS_PER_STATE
# Reduced samples look smoother than those that the agent filters.
LEAST_SD = DEFAULT_TOLERANCE
# The chance, each tick, that the program does something that it has never done.
SURPRISE = 1e-3
_BUSY, _CONTENTION, _SYSTEM, _IO, _MPI, _WIDTH = range(6)


class CannotLearnError(Exception):
    """Its message ends the sentence 'It has no model of its own, since'."""


def train(runs: Sequence[Floats]) -> tuple[Hmm, int]:
    """From each run's activity, ticks by features. Gives the model, and its number of fitted states."""
    lengths = [len(run) for run in runs if len(run)]
    if sum(lengths) < MIN_TICKS:
        raise CannotLearnError(f"its runs hold only {sum(lengths)} of the {MIN_TICKS} samples needed")
    values = np.nan_to_num(np.concatenate([run for run in runs if len(run)]), posinf=0, neginf=0)
    if np.ptp(values, axis=0).max() <= 2 * LEAST_SD:
        raise CannotLearnError("its metrics are constant")
    # hmmlearn has no floor on a variance. Noise of that size gives one, also for a constant feature.
    values = values + np.random.default_rng(0).normal(0, LEAST_SD, values.shape)
    try:
        fitted = _best_fit(values, lengths)
        shares = fitted.predict_proba(values, lengths).mean(axis=0)
        ForwardFilter(model := _with_general_states(fitted, shares))
    except (ValueError, ArithmeticError, ModuleNotFoundError) as error:
        raise CannotLearnError(f"the fit failed ({error})") from None
    return model, len(shares)


def _best_fit(values: Floats, lengths: list[int]) -> Any:
    """By the Bayesian information criterion. It stops once two more states have not helped."""
    from hmmlearn.hmm import GaussianHMM

    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    fits, scores = [], []
    for states in range(1, min(MAX_STATES, len(values) // TICKS_PER_STATE) + 1):
        model = GaussianHMM(
            states, n_iter=30, tol=1e-3 * len(values), random_state=0, transmat_prior=1.05, init_params="mc"
        )
        # hmmlearn's own first guess is random and all but forbids some moves, which can merge two phases.
        model.startprob_ = np.full(states, 1 / states)
        model.transmat_ = STAY * np.eye(states) + (1 - STAY) / states
        with warnings.catch_warnings(action="ignore"):
            fits.append(model.fit(values, lengths))
            scores.append(model.bic(values, lengths))
        if np.nanargmin(scores) < states - 2:
            break
    return fits[np.nanargmin(scores)]


def name_states(means: Floats, shares: Floats) -> list[str]:
    """Each as the general model sees it, and then as it compares with the program's other states."""
    names = [GENERAL.names[i] for i in ForwardFilter(GENERAL).log_densities(means.T).argmax(axis=0)]
    # A program that streams its input as it computes does so even in its busy state of least I/O.
    working = (means[:, _BUSY] > 0.8) & (means[:, _SYSTEM] < 0.3) & (shares > 0.15)
    if working.any():
        above = means[:, _IO] - means[working, _IO].min()
        for i, name in enumerate(names):
            if above[i] > 0.25:  # ten times the bytes
                names[i] = "io"
            elif name == "io" and working[i] and above[i] < 0.1:
                names[i] = "contended" if means[i, _CONTENTION] > 0.25 else "compute"
    widths = [means[i, _WIDTH] for i, name in enumerate(names) if activity_of(name) == "compute"]
    parallel = max(widths, default=0) > 0.2  # 1.75 threads
    return [
        "serial" if name == "compute" and parallel and means[i, _WIDTH] < 0.08 else name
        for i, name in enumerate(names)
    ]


def _with_general_states(fitted: Any, shares: Floats) -> Hmm:
    """They name whatever the program has not been seen to do, such as running contended."""
    entries, moves = np.array(GENERAL.start), np.array(GENERAL.transitions)
    transitions = np.block([
        [(1 - SURPRISE) * fitted.transmat_, SURPRISE * np.tile(entries, (len(shares), 1))],
        [0.2 * np.tile(shares, (len(entries), 1)), 0.8 * moves],
    ])  # fmt: skip
    variances = np.maximum(np.diagonal(fitted.covars_, axis1=1, axis2=2), LEAST_SD**2)
    return Hmm(
        names=[*name_states(fitted.means_, shares), *GENERAL.names],
        start=[*(0.9 * shares).tolist(), *(0.1 * entries).tolist()],
        transitions=transitions.tolist(),
        means=[*fitted.means_.tolist(), *GENERAL.means],
        variances=[*variances.tolist(), *GENERAL.variances],
    )
