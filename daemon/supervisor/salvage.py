"""Completes a run's file directly, after a part of trimtab has dropped out."""

import contextlib
from pathlib import Path

from ...core.errors import UserError
from ...core.records import (
    Action,
    AnyRecord,
    Ending,
    Finding,
    Job,
    Kill,
    Memory,
    Note,
    StackSamples,
    Stall,
    TimeSplit,
    Volume,
)
from ...store.reader import Run
from ...store.writer import STORE_ERRORS, RunWriter

_SUMMARISED = (Finding, Action, Note, Memory, Kill, Stall, TimeSplit, StackSamples, Volume)


def complete_run(
    runs: Path, job: Job, told: list[AnyRecord] | None, ending: Ending | None, failure: str | None,
    failed_at: float,
) -> tuple[list[AnyRecord], bool]:  # fmt: skip
    """`told` has the agent's last records, if it lived to send them. Gives the records for the summary,
    and whether the run is stored."""
    writer = RunWriter(runs, job)
    records: list[AnyRecord] = []
    if told is not None:
        records = [record for record in told if not (ending and isinstance(record, Ending))]
    elif writer.path.exists():
        with contextlib.suppress(UserError), Run(writer.path) as run:
            records = [record for kind in _SUMMARISED for record in run.records(kind)]
    for record in records:
        if isinstance(record, Action) and record.undone_at is None:
            record.undone_at = failed_at
            record.undone_because = "trimtab failed"
    if failure:
        records = [record for record in records if not (isinstance(record, Note) and record.key == "stopped")]
        text = f"Trimtab stopped at {failed_at:.1f} s, and undid its changes: {failure}."
        records.append(Note("stopped", text))
    if ending:
        records.append(ending)
    writer.add_records(records)
    with contextlib.suppress(*STORE_ERRORS):
        writer.commit()
    return records, writer.path.exists()
