"""What earlier releases stored must open whole. Add a sample for a new version of a format; never remake one.

The key pair is a made-up one, and guards nothing.
"""

import gzip
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import get_args

import msgspec
import numpy as np
import pytest
import zmq
from click.testing import CliRunner

from trimtab.actuators.affinity import PinUndo
from trimtab.actuators.journal import read_entries
from trimtab.clients.cli import trimtab
from trimtab.core.frames.playback import play
from trimtab.core.identity import TaskId
from trimtab.core.keys import allowed_keys, read_secret
from trimtab.core.messages import decode
from trimtab.core.records import AnyRecord
from trimtab.daemon.aggregator.history import route_models
from trimtab.daemon.aggregator.live import Live
from trimtab.daemon.aggregator.notices import Notices
from trimtab.daemon.transport.spool import Spool
from trimtab.experiments.packs import unpack
from trimtab.experiments.profiling import load_profile
from trimtab.experiments.tuning.stored import read_tuned
from trimtab.reports.run.files import describe_files
from trimtab.rules.model import RuleBase
from trimtab.rules.patterns.routes import Predictor
from trimtab.store.reader import Run

SAMPLES = Path(__file__).with_name("formats")


def unzipped(name):
    return gzip.decompress((SAMPLES / f"{name}.gz").read_bytes())


def printed(*words):
    return CliRunner().invoke(trimtab, list(map(str, words)), catch_exceptions=False).stdout


def holds(read, stored):
    """Whether all that was stored is in what was read. Fields may have been added since."""
    if isinstance(stored, dict):
        return all(key in read and holds(read[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(read) == len(stored) and all(map(holds, read, stored))
    return read == stored


def whole(value, text):
    return holds(json.loads(msgspec.json.encode(value)), json.loads(text))


@pytest.fixture
def run_file():
    (path := Path("sample.trimtab")).write_bytes(unzipped("run.trimtab"))
    return path


@pytest.mark.parametrize(("sample", "count"), [("run.trimtab", 48), ("hung.trimtab", 70)])
def test_a_runs_records(sample, count):
    (run_file := Path(sample)).write_bytes(unzipped(sample))
    kinds = {kind.__struct_config__.tag: kind for kind in get_args(AnyRecord)}
    with closing(sqlite3.connect(run_file)) as db:
        stored = db.execute("SELECT record, key, body FROM records").fetchall()
    assert len(stored) == count
    with Run(run_file) as run:
        for tag, key, body in stored:
            assert whole({record.key: record for record in run.records(kinds[tag])}[key], body)
        assert whole(msgspec.convert(run.job.rules, RuleBase), json.dumps(run.job.rules))


def test_a_runs_report_and_samples(run_file):
    report = json.loads(printed("report", run_file, "--json"))
    assert (report["wall_seconds"], report["exit_code"], report["actions"][0]["gain"]) == (3.168, 0, 1.9)
    assert printed("export", run_file) == unzipped("run.csv").decode()


def test_a_hung_runs_diagnosis():
    Path("hung.trimtab").write_bytes(unzipped("hung.trimtab"))
    report = json.loads(printed("report", "hung.trimtab", "--json"))
    assert {finding["kind"] for finding in report["findings"]} >= {"hung", "child_killed"}
    assert (report["functions"][0]["name"], report["memory"]["peak_bytes"]) == ("work", 17408000)


def test_the_records_of_slurm_and_of_devices():
    lines = (SAMPLES / "cluster-records.jsonl").read_text().splitlines()
    assert [whole(msgspec.json.decode(line, type=AnyRecord), line) for line in lines] == [True] * 5


def test_the_sums_of_expired_runs():
    shutil.copytree(SAMPLES / "expired", "home/expired")
    (row,) = json.loads(printed("usage", "--by", "account", "--json"))
    names = ("key", "allocated_cpu_seconds", "cpu_seconds", "wasted_gpu_seconds", "energy_joules")
    assert [row[name] for name in names] == ["physics", 200, 50, 75, 16000]


def test_the_notices_that_were_sent():
    assert whole(Notices(SAMPLES / "notices.json", Live())._sent, (SAMPLES / "notices.json").read_text())


def test_a_result_of_tune_and_its_study(tmp_path):
    assert whole(read_tuned(SAMPLES / "tuned.json"), (SAMPLES / "tuned.json").read_text())
    study = unpack(SAMPLES / "tune.tar.gz", tmp_path)
    assert whole(study.head, Path("experiment.json").read_text())
    results = study.results()
    assert [whole(r, Path(f"results/{r.trial}.json").read_text()) for r in results] == [True] * 10


def test_a_frames_file():
    assert printed("restore", SAMPLES / "trace.frames") == unzipped("trace.csv").decode()


def test_an_experiments_pack(tmp_path):
    experiment = unpack(SAMPLES / "sort.tar.gz", tmp_path)
    assert whole(experiment.head, Path("experiment.json").read_text())
    for result in experiment.results():
        assert whole(result, Path(f"results/{result.trial}.json").read_text())
    assert experiment.remaining() == []
    assert experiment.data().numbers("lines").tolist() == [100] * 4 + [200] * 4
    assert "sort" in (experiment.source / "work.sh").read_text()


def test_a_machines_profile():
    assert whole(load_profile(str(SAMPLES / "node1.json")), (SAMPLES / "node1.json").read_text())


def test_a_spool(run_file):
    (shelf,) = Spool(SAMPLES / "spool", 2**20).earlier
    batches = [decode(shelf.get(sequence)) for sequence in shelf.sequences]
    assert [batch.sequence for batch in batches] == [2, 3]
    frames = [batch.frames for batch in batches]
    with Run(run_file) as run:
        assert shelf.jobs() == [msgspec.structs.replace(run.job, rules=None)]
        assert batches[-1].records[-1] == (run.job.key, run.ending)
        ticks = len(list(run.ticks()))
    assert sum(len(block.times) for blocks in play(frames, frames) for block in blocks) == ticks > 0


def test_a_lease_journal():
    (path,) = SAMPLES.glob("*.leases")
    thread = TaskId(8365, 1399947)
    assert read_entries(path) == [("pin", PinUndo(thread, frozenset({1}), frozenset({0}), 1400000, [thread]))]


def test_keys():
    folder = Path(shutil.copytree(SAMPLES / "keys", "keys"))
    for path in folder.rglob("*"):  # git keeps no such modes
        path.chmod(0o700)
    secret, ((key,), problems) = read_secret(folder / "node1.secret"), allowed_keys(folder)
    assert whole(secret, (folder / "node1.secret").read_text())
    assert (key.name, key.role, problems) == ("node1", "agent", [])
    assert key.public == zmq.curve_public(secret.secret.encode()).decode()


def test_a_runs_files_and_routes():
    lines = (SAMPLES / "file-records.jsonl").read_text().splitlines()
    file, route = records = [msgspec.json.decode(line, type=AnyRecord) for line in lines]
    assert all(map(whole, records, lines))
    (described,) = describe_files([file], 1)["files"]
    assert (described["pattern"], described["read_bytes"], described["seconds"]) == ("random", 49152, 0.03)
    predictor = Predictor(route_models([route])["/data/cube.h5"])
    state, _ = predictor.locate(np.array([7, 300], np.uint64))
    assert (predictor.forecast(state, 9) - np.uint64(2 << 40)).tolist() == [300, 12, 9000, 41, 5]
