"""Predictions of the largest scale from the smaller, beside Extra-P and a log-log line; and simulated laws.

Usage: scaling.py [--extrap PYTHON] [--only PREFIX] [FILE...]. Each CSV file has the columns series, the
scale, any other parameter, perhaps rep, and the response. PYTHON is an interpreter that has `extrap`.
With no file, it takes data/strong_scaling.csv, and the simulated laws.
"""

import argparse
import csv
import json
import subprocess
from collections import defaultdict
from pathlib import Path

import numpy as np
from harness import result

from trimtab.analysis.prediction import extrapolate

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
    if len(points[0]) == 1 and min(values) < 0.7 * values[0]:  # strong scaling
        modeler.allow_negative_exponents = True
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


def line(rows: np.ndarray, target: np.ndarray) -> float:
    """Through the last two scales, on logarithmic axes, with any other parameter held."""
    rows = rows[(rows[:, 1:-1] == target[1:]).all(axis=1)]
    a, b = np.unique(rows[:, 0])[-2:]
    first, second = (rows[rows[:, 0] == scale, -1].mean() for scale in (a, b))
    return second * (target[0] / b) ** (np.log(second / first) / np.log(b / a))


def held_out(path: Path, only: tuple[str, ...], python: str | None) -> None:
    header, *table = csv.reader(path.read_text().splitlines())
    columns = [i for i, name in enumerate(header) if name not in ("series", "rep")]
    *names, response = (header[i] for i in columns)
    series = defaultdict(list)
    for row in table:
        if row[0].startswith(only):
            series[row[0]].append([float(row[i]) for i in columns])
    cases, truths, ours, lines = [], [], [], []
    for rows in (rows for rows in map(np.array, series.values()) if rows[:, -1].min() > 0):
        out = rows[:, 0] == rows[:, 0].max()
        targets = np.unique(rows[out, :-1], axis=0)
        cases.append((rows[~out, :-1].tolist(), rows[~out, -1].tolist(), targets.tolist()))
        for target in targets:
            truths.append(rows[(rows[:, :-1] == target).all(axis=1), -1].mean())
            ours.append(extrapolate(names, rows[~out, :-1], response, rows[~out, -1], target)[:3])
            lines.append(line(rows[~out], target))
    values, lows, highs = np.array(ours).T
    main = np.array(truths) > 0.01 * max(truths)
    errors = abs(values / truths - 1)

    def words(errors: np.ndarray) -> str:
        return f"median {np.median(errors):.1%}, worst {errors.max():.0%}, main {np.median(errors[main]):.1%}"

    covered = np.mean((lows <= truths) & (truths <= highs))
    print(f"{path.stem}, {len(cases)} series: {words(errors)} (those over 1% of the largest)")
    result("  outside the interval", 1 - covered, 0.15, f"median high / low {np.median(highs / lows):.2f}")
    peers = {"the line's": np.array(lines)}
    if python:
        command = [python, "-W", "ignore", "-c", EXTRAP]
        said = subprocess.run(command, input=json.dumps(cases), stdout=subprocess.PIPE, text=True, check=True)
        peers["Extra-P's"] = np.concatenate(json.loads(said.stdout))
    for peer, predicted in peers.items():
        theirs = abs(predicted / truths - 1)
        result(f"  median error / {peer}", np.median(errors) / np.median(theirs), 1, words(theirs))


def simulated() -> None:
    chance = np.random.default_rng(0)
    for replicates in (1, 3):
        scales = np.repeat(2.0 ** np.arange(1, 7), replicates)
        found = defaultdict(list)
        for name, law in [*LAWS.items()] * 20:
            values = law(scales) * chance.normal(1, 0.02, len(scales))
            value, low, high = extrapolate(["p"], scales[:, None], "value", values, np.array([256.0]))[:3]
            inside = low < law(256) * chance.normal(1, 0.02) < high
            found[name].append((abs(value / law(256) - 1), inside, high / low))
        errors, covered, widths = np.concatenate([*found.values()]).T
        each = ", ".join(f"{name}: {np.median(np.array(own)[:, 0]):.0%}" for name, own in found.items())
        result(
            f"six scales × {replicates}, median error at 4×",
            np.median(errors),
            0.15,
            f"{np.mean(errors < 0.15):.0%} under it; {covered.mean():.0%} covered;"
            f" median high / low {np.median(widths):.2f}; {each}",
        )


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("files", nargs="*", type=Path)
parser.add_argument("--extrap")
parser.add_argument("--only", action="append")
given = parser.parse_args()
for path in given.files or [Path(__file__).with_name("data") / "strong_scaling.csv"]:
    held_out(path, tuple(given.only or [""]), given.extrap)
if not given.files:
    simulated()
