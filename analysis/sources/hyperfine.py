"""hyperfine's exports."""

import re
from dataclasses import replace
from pathlib import Path

import msgspec

from ...core.errors import UserError
from ...core.tables import Table
from ...core.text import counted
from ..data import Data, Origin
from ..units import SECONDS

_ORIGIN = Origin("time", {"time": SECONDS}, ["command"], sequential="hyperfine", whole_processes=True)


class _Command(msgspec.Struct):
    """The runs of one command."""

    command: str
    times: list[float]
    exit_codes: list[int | None] = []
    parameters: dict[str, str] = {}


def from_json(path: Path, results: object) -> Data:
    commands = msgspec.convert(results, list[_Command], strict=False)
    records = [
        {"command": one.command, **one.parameters, "time": time}
        for one in commands
        for time, code in zip(one.times, one.exit_codes or [0] * len(one.times), strict=False)
        if code == 0
    ]
    data = Data.of(path, records, [name for one in commands for name in one.parameters], _ORIGIN)
    if failed := sum(len(one.times) for one in commands) - len(records):
        if not records:
            raise UserError(f"every run in {path} failed; mend the command, and run hyperfine again")
        data.notes.append(f"Left out {counted(failed, 'run')} that failed.")
    return data


def from_table(table: Table) -> Data | None:
    if not {"command", "mean", "stddev", "median"} <= table.positions.keys():
        return None
    parameters = {name: name[10:] for name in table.header if re.match("(?i)parameter_.", name)}
    header = ["time" if name.lower() == "mean" else parameters.get(name, name) for name in table.header]
    note = "hyperfine's CSV has only each command's mean; --export-json keeps every run."
    origin = _ORIGIN._replace(aliases={"mean": "time"} | parameters)
    return Data(replace(table, header=header), [note], parameters.values(), origin)
