"""The shipped rules on 10,000 tasks with distinct inputs, against scikit-fuzzy given the same arrays."""

import runpy
import time
import timeit
from functools import partial
from pathlib import Path

import numpy as np
from harness import result

from trimtab.core.phases import PHASE_SIGNALS
from trimtab.rules.engine import Engine
from trimtab.rules.loader import load_rules
from trimtab.rules.model import clauses
from trimtab.rules.shipped import SHIPPED

TASKS = 10_000

base = load_rules(SHIPPED)
random = np.random.default_rng(0)
inputs = np.array([random.uniform(*variable.range, TASKS) for variable in base.inputs.values()])
# A phase is a place in a list, so it is a whole number.
phases = [variable.metric in PHASE_SIGNALS for variable in base.inputs.values()]
inputs[phases] = inputs[phases].round()
engine = Engine(base)
# A new engine each time, since one remembers its last answer.
ours = min(timeit.timeit(partial(Engine(base).infer, inputs), number=1) for _ in range(5))

oracle = runpy.run_path(str(Path(__file__).parent.parent / "tests/fuzzy_oracle.py"))["simulator"](base, 401)
read = {clause.input for rule in base.rules for clause in clauses(rule.condition)}
begun = time.perf_counter()
oracle.inputs({name: values for name, values in zip(base.inputs, inputs, strict=True) if name in read})
oracle.compute()
theirs = time.perf_counter() - begun

expected = np.array([oracle.output[name] for name in base.outputs])
result(
    "scikit-fuzzy / engine, time", theirs / ours, 100, f"{theirs:.1f} s; {ours * 1000:.1f} ms", at_least=True
)
ranges = np.array([np.ptp(output.range) for output in base.outputs.values()])
differences = abs(engine.infer(inputs).outputs - expected).max(axis=1) / ranges
worst = list(base.outputs)[differences.argmax()]
result("largest difference, % of range", 100 * differences.max(), 0.2, f"in {worst}")
