"""Stores a run that nothing watched, so that `runs`, `report` and `compare` know it as they do any other."""

import os
from collections.abc import Mapping, Sequence

from ..core import clock, paths
from ..core.identity import boot_id, identify
from ..core.programs import program_of
from ..core.records import Ending, Job, Note
from ..core.text import decode
from ..store.writer import STORE_ERRORS, RunWriter
from .execution import Execution


def store_bare_run(
    argv: Sequence[str], done: Execution, started_unix: float, tags: Mapping[str, str],
    provenance: dict[str, str],
) -> str | None:  # fmt: skip
    """Gives its id, or None if the store cannot be written."""
    words, runner = [decode(word) for word in argv], identify(os.getpid())
    job = Job(
        key="e" + os.urandom(5).hex()[1:], argv=words, program=program_of(words), mode="run",
        uid=os.geteuid(), host=paths.host_name(), boot_id=boot_id(), started_unix=started_unix,
        started_clock=clock.now() - done.seconds, root=runner, owner=runner,
        cpus=sorted(os.sched_getaffinity(0)), steer=False, tags=dict(tags), provenance=provenance,
    )  # fmt: skip
    ending = Ending(
        wall_seconds=done.seconds, cpu_seconds=done.cpu_seconds, exact=True, exit_code=0, totals=done.totals
    )
    writer = RunWriter(paths.runs_folder(), job)
    note = Note("bare", "An experiment timed this run and read no sensor, so only its totals are known.")
    writer.add_records([note, ending])
    try:
        writer.commit()
    except STORE_ERRORS:
        return None
    return job.key
