"""pytest-benchmark's JSON."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from ..data import Data, Origin
from ..units import SECONDS

_TIMES = ("mean", "median", "min", "max", "stddev", "iqr")


class _Test(msgspec.Struct):
    """One benchmarked test, with one set of parameters."""

    name: str
    stats: dict[str, Any]
    fullname: str = ""
    group: str | None = None
    params: dict[str, Any] | None = None


def from_json(path: Path, benchmarks: object, needed: Sequence[str], each_run: bool) -> Data:
    """A row for each test. For `each_run`, unless a statistic is needed, a row for each of its rounds."""
    tests = msgspec.convert(benchmarks, list[_Test])
    rounds = [msgspec.convert(test.stats.get("data", []), list[float], strict=False) for test in tests]
    statistics = (*_TIMES, "ops", "rounds", "iterations")
    by_round = each_run and all(rounds) and not any(name.lower() in statistics for name in needed)
    unique = len({test.name for test in tests}) == len(tests)
    records: list[Mapping[str, object]] = []
    labels = {"rounds", "iterations"}
    for test, times in zip(tests, rounds, strict=True):
        names = {"name": test.name if unique else test.fullname, "test": test.name.partition("[")[0]}
        if test.group:
            names["group"] = test.group
        taken = {*names, *statistics, "time"}
        params = {
            f"param:{key}" if key in taken else key: value for key, value in (test.params or {}).items()
        }
        labels.update(params)
        if by_round:
            records += [names | params | {"time": time} for time in times]
        else:
            records.append(names | params | {name: test.stats.get(name) for name in statistics})
    units: dict[str, str] = dict.fromkeys(("time", *_TIMES), SECONDS)
    response = "time" if by_round else "mean"
    origin = Origin(response, units, ["name"], {"time": response}, sequential="pytest-benchmark")
    return Data.of(path, records, labels, origin)
