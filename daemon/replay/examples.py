"""What a stored run shows of when each actuator was wanted, and when it was not."""

from math import inf

import numpy as np

from ...control.life_cycle import SET_AGAIN
from ...control.memory import relieved
from ...control.outcomes import LOSS, NO_GAIN
from ...control.user_actions import AGAIN, UNDONE
from ...core.records import Action, Finding
from ...rules.learning import UNKNOWN, UNWANTED, Examples
from ...sensors.derived import JOB_INPUTS, PROGRAM_SENSOR, THREAD_INPUTS
from ...store.reader import Run
from .rule_inputs import rule_inputs

# The evaluations this long before an action show what it answered. A person is slower than the rules.
LEAD_SECONDS = {"rules": 0.05, "user": 2.0}
# A person who changes a setting again this soon did not like it.
REGRET_SECONDS = 3.0
SETTLE_SECONDS = 1.0
MAX_EVALUATIONS = 20_000
_SIGNALS = [m.name for spec in (THREAD_INPUTS, JOB_INPUTS) for m in spec.metrics]


def _helped(action: Action) -> bool | None:
    brief = action.undone_at is not None and action.undone_at - action.at < REGRET_SECONDS
    if action.undone_because in (NO_GAIN, LOSS) or (
        brief and action.undone_because in (AGAIN, UNDONE, SET_AGAIN)
    ):
        return False
    return True if action.by == "user" or (action.gain_low or 0) > 1 or relieved(action) else None


def _labels(times: np.ndarray, actions: list[Action]) -> np.ndarray:
    """Before the first action, the trouble may have been there unanswered, so those times say nothing."""
    labels = np.full(len(times), UNWANTED)
    for action in actions:
        labels[times < (inf if action.undone_at is None else action.undone_at)] = UNKNOWN
    for action in actions:
        if (helped := _helped(action)) is None:
            continue
        lead = (times > action.at - LEAD_SECONDS[action.by]) & (times <= action.at)
        after = (times > action.at) & (times < (inf if action.undone_at is None else action.undone_at))
        if action.value is not None:  # a knob's value is wanted for as long as it stays
            labels[after] = action.value if helped else UNWANTED
        elif not helped:
            labels[lead] = UNWANTED
        else:
            labels[lead] = 1
            if action.actuator == "pin":  # it ends its own symptom
                labels[after & (times > action.at + SETTLE_SECONDS)] = UNWANTED
    return labels


def examples_of(run: Run) -> Examples:
    """Each evaluation is given by the thread that waited most, or else the busiest."""
    rows = {row for tick in run.ticks(["program"]) if not tick.at for row in tick.block.layout.rows}
    own = {PROGRAM_SENSOR + row[7:].rpartition(":")[0] for row in rows if row.startswith("sensor:")}
    metrics, times, values = [*_SIGNALS, *sorted(own)], [], []
    for inputs, _ in zip(rule_inputs(run, own), range(MAX_EVALUATIONS), strict=False):
        task = np.argmax(np.nan_to_num(inputs.value("wait")) + np.nan_to_num(inputs.value("demand")))
        times.append(inputs.at)
        values.append([v[task] if isinstance(v := inputs.value(name), np.ndarray) else v for name in metrics])
    actions: dict[str, list[Action]] = {}
    for action in run.records(Action):
        if "/" not in action.key:
            actions.setdefault(action.actuator, []).append(action)
    # Where trouble went untreated, that nothing was done does not show that nothing was wanted.
    trusted = not actions and all(
        f.kind in ("unused_cpus", "io_wait", "contract") for f in run.records(Finding)
    )
    at = np.array(times)
    return Examples(
        run.job.key,
        dict(zip(metrics, np.array(values).reshape(-1, len(metrics)).T, strict=True)),
        {actuator: _labels(at, own_actions) for actuator, own_actions in actions.items()},
        np.full(len(at), UNWANTED if trusted else UNKNOWN),
    )
