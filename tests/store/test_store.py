import os
import resource
import sqlite3
from pathlib import Path

import numpy as np
import pytest
from simulation import new_job

from trimtab.core.errors import UserError
from trimtab.core.records import Note
from trimtab.core.samples import Samples
from trimtab.daemon.reduction.reducer import Reducer
from trimtab.store.folder import find_run, open_each, run_paths
from trimtab.store.format import Source
from trimtab.store.reader import Run
from trimtab.store.writer import STORE_ERRORS, RunWriter

SOURCE = Source("s", "", 0.0)


def load(time, rows=("node",)):
    """A stream of its own for each time."""
    reducer = Reducer(int(time), {})
    reducer.add([Samples("load", time, list(rows), np.random.default_rng(0).random((len(rows), 3)))])
    return reducer.flush().frames


def stored(key="a1", **fields):
    writer = RunWriter(Path("runs"), new_job(key, **fields))
    writer.add(SOURCE, 1, load(1.0), [Note("n", "first")])
    writer.commit()
    return writer


def times(path):
    with Run(path) as run:
        return [tick.time for tick in run.ticks()]


def test_a_record_replaces_its_earlier_self_and_a_batch_is_stored_once():
    job = stored().job
    writer = RunWriter(Path("runs"), job)  # as after the aggregator restarts
    writer.add(SOURCE, 1, load(1.0), [])
    writer.add(SOURCE, 2, load(2.0), [Note("n", "second")])
    writer.commit()
    assert times(writer.path) == [1, 2]
    with Run(writer.path) as run:
        assert (run.records(Note), run.job) == ([Note("n", "second")], job)


def test_a_full_disk_loses_nothing_that_was_stored_or_is_held():
    writer = stored()
    writer.add(SOURCE, 2, load(2.0, [str(i) for i in range(20000)]), [])
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (writer.path.stat().st_size, limits[1]))
    try:
        with pytest.raises(STORE_ERRORS):
            writer.commit()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert times(writer.path) == [1]
    writer.commit()
    assert times(writer.path) == [1, 2]


def test_a_damaged_batch_is_noticed():
    path = stored().path
    with sqlite3.connect(path) as db:
        (data,) = db.execute("SELECT data FROM batches").fetchone()
        db.execute("UPDATE batches SET data = ?", [data[:-6] + bytes([data[-6] ^ 1]) + data[-5:]])
    with pytest.raises(UserError, match="cannot be read as a run"):
        times(path)


def test_a_newer_format_is_refused():
    path = stored().path
    sqlite3.connect(path).execute("PRAGMA user_version = 99")
    with pytest.raises(UserError, match="newer trimtab"):
        Run(path)


def test_a_damaged_file_hides_no_other():
    os.truncate(stored("a1").path, 5000)
    stored("b2")
    Path("runs/x.trimtab").write_text("not a database at all")
    skipped = []
    assert [run.job.key for run in open_each(run_paths(Path("runs")), skipped.append)] == ["b2"]
    assert len(skipped) == 2


def test_ways_to_name_a_run():
    copy = stored("ab1", started_unix=1.0, batch_job_id="77").path
    stored("ab2", started_unix=2.0)
    for name, key in {"ab1": "ab1", "AB2": "ab2", "last": "ab2", "77": "ab1", str(copy): "ab1"}.items():
        with find_run(Path("runs"), name) as run:
            assert run.job.key == key
    for name, message in {"ab": "fits 2 runs", "c": "no run matches", "7": "no run matches"}.items():
        with pytest.raises(UserError, match=message):
            find_run(Path("runs"), name)
