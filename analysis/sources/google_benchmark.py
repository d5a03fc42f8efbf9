"""Google Benchmark's JSON, CSV and console output. Times become seconds, and a name's arguments columns."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...core.errors import UserError
from ...core.tables import Table
from ...core.text import counted, series
from ..data import Data, Origin
from ..units import SECONDS

CONSOLE_HEADER = re.compile(r"^Benchmark +Time +CPU +Iterations", re.MULTILINE)
_CONSOLE_ROW = re.compile(r"(\S.*?) +([\d.e+]+) ([num]?s) +([\d.e+]+) [num]?s +(\d+)( .*)?")
_TIMES = ("real_time", "cpu_time")
_SECONDS_IN = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0}
_BOOKKEEPING = {
    "family_index", "per_family_instance_index", "run_name", "run_type", "repetitions", "repetition_index",
    "aggregate_name", "aggregate_unit", "time_unit", "error_occurred", "error_message", "skipped",
    "skip_message", "threads", "name",
}  # fmt: skip
# Parts of a name that say how it was timed.
_OPTION = re.compile(r"(real|manual|process)_time|(min_time|min_warmup_time|iterations|repeats):.*")
# A single thread's elapsed time this many times its CPU time means that it waited.
WAITED = 1.25


def from_json(path: Path, benchmarks: Sequence[Mapping[str, Any]]) -> Data:
    return _timings(Data.of(path, benchmarks).table)


def from_console(path: Path, lines: Iterable[str]) -> Data:
    records = []
    for line in lines:
        if " ERROR OCCURRED: " in line:
            records.append({"name": line.split()[0], "error_occurred": "true"})
        elif len(line) < 4096 and (row := _CONSOLE_ROW.fullmatch(line.rstrip())):
            records.append(
                dict(
                    zip(
                        ("name", "real_time", "time_unit", "cpu_time", "iterations"),
                        row.groups(),
                        strict=False,
                    )
                )
            )
    return from_json(path, records)


def from_table(table: Table) -> Data | None:
    return _timings(table) if {"name", *_TIMES, "time_unit"} <= table.positions.keys() else None


def _statistics(rows: Sequence[Mapping[str, str]]) -> list[str | None]:
    """The name of the statistic in each row that is no timing. Only the JSON says so outright."""
    counts = {row["name"]: row.get("iterations") for row in rows}
    found = []
    for row in rows:
        base, _, suffix = row["name"].rpartition("_")
        # In their place of iterations, the statistics of one benchmark all have its repetitions.
        usual = [counts.get(f"{base}_{name}") for name in ("mean", "median", "stddev")]
        inferred = usual.count(row.get("iterations")) == 3 or (
            suffix in ("BigO", "RMS") and not row.get("iterations")
        )
        if row.get("run_type"):
            inferred = row["run_type"] == "aggregate"
        found.append(suffix if inferred else None)
    return found


def _arguments(name: str) -> dict[str, str]:
    """'BM_copy/8/depth:2/threads:4' has the benchmark BM_copy, arg 8, depth 2 and threads 4."""
    family, *parts = name.split("/")
    found: dict[str, str] = {}
    for part in parts:
        if _OPTION.fullmatch(part):
            continue
        if argument := re.fullmatch(r"(?:(.+):)?(-?\d+)", part):
            key = argument[1] or (f"arg{len(found) + 1}" if found else "arg")
            found[f"arg:{key}" if key in ("name", "benchmark", *_TIMES) else key] = argument[2]
        else:
            family += f"/{part}"
    return {"benchmark": family} | found


def _timings(table: Table) -> Data:
    known = {*_BOOKKEEPING, *_TIMES, "iterations", "label"}
    header = [title.lower() if title.lower() in known else title for title in table.header]
    if not {"name", *_TIMES, "time_unit"} <= set(header):
        raise UserError(f"{table.path} has no timings from Google Benchmark; check that its benchmarks ran")
    rows = [dict(zip(header, row, strict=True)) for row in table.rows.tolist()]
    statistics = _statistics(rows)
    failed = [row.get("error_occurred", "").lower() == "true" or row.get("skipped") == "True" for row in rows]
    timed = {row["name"] for row, statistic in zip(rows, statistics, strict=True) if not statistic}
    # With --benchmark_report_aggregates_only, the mean is all that there is.
    stands_in = [
        statistic == "mean" and row["name"].removesuffix("_mean") not in timed
        for row, statistic in zip(rows, statistics, strict=True)
    ]
    kept = (np.array([not statistic for statistic in statistics]) | stands_in) & ~np.array(failed)
    # Other lines of the program's output may lie among the rows.
    kept &= [any(row[name] for name in _TIMES) for row in rows]
    if not kept.any():
        raise UserError(f"every benchmark in {table.path} failed; mend them, and run them again")
    chosen = table.only(kept)
    times = chosen.numbers(_TIMES).T.tolist()
    records: list[Mapping[str, object]] = []
    labels = {"iterations"}
    waited = []
    for i, line, (real, cpu) in zip(np.flatnonzero(kept), chosen.lines, times, strict=True):
        row = rows[i]
        if (size := _SECONDS_IN.get(row["time_unit"].lower())) is None:
            raise UserError(
                f"{table.path}, line {line}: '{row['time_unit'][:40]}' is no time_unit; write ns, us, ms or s"
            )
        name = row["name"].removesuffix("_mean") if stands_in[i] else row["name"]
        arguments = _arguments(name)
        labels.update(arguments)
        rest = {key: cell for key, cell in row.items() if key and cell and key not in _BOOKKEEPING}
        seconds = {"real_time": f"{real * size:.12e}", "cpu_time": f"{cpu * size:.12e}"}
        records.append({"name": name} | arguments | rest | seconds | arguments)
        if real > WAITED * cpu and "_time" not in name:
            waited.append(name)
    origin = Origin(
        "real_time", dict.fromkeys(_TIMES, SECONDS), ["name"], {"time": "real_time"}, "Google Benchmark"
    )
    data = Data.of(table.path, records, labels, origin)
    data.table.lines[:] = chosen.lines
    data.table.decimal_marks.update(table.decimal_marks)
    if count := sum(map(bool, statistics)) - sum(stands_in):
        data.notes.append(
            f"Left out {counted(count, 'row')} of statistics, such as _stddev, which are no timings."
        )
    if any(stands_in):
        data.notes.append("The file has only the means of some benchmarks' repetitions, so each is one row.")
    if names := list(dict.fromkeys(row["name"] for row, bad in zip(rows, failed, strict=True) if bad)):
        data.notes.append(f"Left out {series(names)}, which failed or did not run.")
    if waited:
        data.notes.append(
            f"In {len(waited)} of {len(records)} timings, real_time is over {WAITED:g}× cpu_time: they"
            f" waited, for a CPU or for something else."
        )
    return data
