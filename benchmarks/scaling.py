"""Scaling laws with the largest number of ranks held out, beside Extra-P, and on simulated laws.

Usage: scaling.py FOLDER [PYTHON]. FOLDER has CSV files with the columns series, ranks, any other parameter,
rep and value. PYTHON is an interpreter that has `extrap`.
"""

import csv
import json
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
from harness import result

from trimtab.analysis.laws import Laws

EXTRAP = """
import json, sys
import numpy as np
from extrap.entities.callpath import Callpath
from extrap.entities.coordinate import Coordinate
from extrap.entities.measurement import Measurement
from extrap.entities.metric import Metric
from extrap.modelers.multi_parameter.multi_parameter_modeler import MultiParameterModeler
from extrap.modelers.single_parameter.basic import SingleParameterModeler

found = []
for points, values, targets in json.load(sys.stdin):
    groups = {}
    for point, value in zip(points, values):
        groups.setdefault(tuple(point), []).append(value)
    measured = [Measurement(Coordinate(*p), Callpath("c"), Metric("m"), v) for p, v in groups.items()]
    modeler = SingleParameterModeler() if len(points[0]) == 1 else MultiParameterModeler()
    # It asks for five values of each parameter, and one is held out.
    for one in (modeler, getattr(modeler, "single_parameter_modeler", modeler)):
        one.min_measurement_points = 4
    function = modeler.model([measured])[0].hypothesis.function
    predicted = [function.evaluate(np.array(t) if len(t) > 1 else t[0]) for t in targets]
    found.append([float(np.ravel(value)[0]) for value in predicted])
print(json.dumps(found))
"""
LAWS = {
    "2 + 100 / p": lambda p: 2 + 100 / p,
    "5 + 3 log p": lambda p: 5 + 3 * np.log2(p),
    "10 + p / 2": lambda p: 10 + p / 2,
    "p log p": lambda p: p * np.log2(p),
    "3 + √p": lambda p: 3 + p**0.5,
    "p²": lambda p: p**2,
    "7": lambda p: 7 + 0 * p,
    "100 / p + log p": lambda p: 100 / p + np.log2(p),
    "1 + 200 / p + p / 5": lambda p: 1 + 200 / p + p / 5,
}


def held_out(path: Path, python: str | None) -> None:
    series = defaultdict(list)
    for name, *point, _, value in list(csv.reader(path.read_text().splitlines()))[1:]:
        series[name].append([*map(float, point), float(value)])
    cases, truths, ours, covered = [], [], [], []
    for rows in (rows for rows in map(np.array, series.values()) if rows[:, -1].min() > 0):
        out = rows[:, 0] == rows[:, 0].max()
        laws, targets = Laws(rows[~out, :-1], rows[~out, -1]), np.unique(rows[out, :-1], axis=0)
        cases.append((rows[~out, :-1].tolist(), rows[~out, -1].tolist(), targets.tolist()))
        for target in targets:
            truths.append(truth := rows[(rows[:, :-1] == target).all(axis=1), -1].mean())
            ours.append(laws.choose(target).at(target[None])[0])
            low, high = laws.interval(target)
            covered.append(low <= truth <= high)
    errors, main = abs(np.array(ours) / truths - 1), np.array(truths) > 0.01 * max(truths)
    print(
        f"{path.stem}: median error {np.median(errors):.1%}; {np.median(errors[main]):.1%} where"
        f" over 1% of the largest; {np.mean(covered):.0%} covered"
    )
    if python:
        said = subprocess.run(
            [python, "-W", "ignore", "-c", EXTRAP],
            input=json.dumps(cases),
            stdout=subprocess.PIPE,
            text=True,
            check=True,
        )
        theirs = abs(np.concatenate(json.loads(said.stdout)) / truths - 1)
        result(
            "  median error / Extra-P's",
            np.median(errors) / np.median(theirs),
            1,
            f"{np.median(theirs):.1%}; {np.median(theirs[main]):.1%}",
        )


for path in sorted(Path(sys.argv[1]).glob("*.csv")) if sys.argv[1:] else ():
    held_out(path, next(iter(sys.argv[2:]), None))
chance, there = np.random.default_rng(0), np.array([256.0])
for replicates in (1, 3):
    scales, found = np.repeat(2.0 ** np.arange(1, 7), replicates), defaultdict(list)
    for name, law in [*LAWS.items()] * 20:
        laws = Laws(scales[:, None], law(scales) * chance.normal(1, 0.02, len(scales)))
        low, high = laws.interval(there)
        found[name].append(
            (
                abs(laws.choose(there).at(there[None])[0] / law(256) - 1),
                low < law(256) * chance.normal(1, 0.02) < high,
            )
        )
    errors, covered = np.concatenate([*found.values()]).T
    each = ", ".join(f"{name}: {np.median(np.array(own)[:, 0]):.0%}" for name, own in found.items())
    result(
        f"six scales × {replicates}, median error at 4×",
        np.median(errors),
        0.15,
        f"{np.mean(errors < 0.15):.0%} under it; {covered.mean():.0%} covered; {each}",
    )
