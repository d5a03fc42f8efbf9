"""Whatever a reader is given, it gives a result or a message."""

import contextlib
import gzip
import io
import json
import random
import sqlite3
import subprocess
import tarfile
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from support import EXAMPLES, ROOT, python

from trimtab.analysis.data import Data
from trimtab.analysis.query import Query
from trimtab.analysis.sources import read_data
from trimtab.core.cpulist import parse_cpulist
from trimtab.core.errors import UserError
from trimtab.core.frames.bits import Reader, Writer
from trimtab.core.frames.decoder import Decoder
from trimtab.core.tolerances import parse_tolerances
from trimtab.core.traces import read_trace
from trimtab.core.yamlfile import read_yaml
from trimtab.daemon.config import read_settings
from trimtab.experiments.loader import load_spec
from trimtab.experiments.packs import pack, unpack
from trimtab.rules.loader import load_rules
from trimtab.store.nodes import merged
from trimtab.store.reader import Run

SAMPLES = ROOT / "tests/formats"
RULES = (EXAMPLES / "relief.yaml").read_text()
EXPERIMENT = (EXAMPLES / "matvec/matvec.yaml").read_text()
SETTINGS = "agent:\n  act: true\n  interval: 0.5\n  tolerance: 0.01\n  sensors: {disks: {reduce: max}}\n"
TRACE = "time,task,cpu\n0,a,0.5\n1,a,0.25\n"
SADF = "# hostname;interval;timestamp;CPU;%usr\nh;1;10;0;1,5\nh;1;11;0;2,5\n"
SIGNS = [*'\n\t\0,;:"-[]{}()#\xa0İ²', ": ", "&a ", "*a", "~", "1e999", "1,234", "nan", ""]


def written(text):
    (path := Path("e.yaml")).write_text(text)
    return path


@pytest.mark.parametrize(
    ("read", "clean"),
    [
        (lambda text: read_data(written(text)).measurements(), TRACE),
        (lambda text: read_data(written(text)).measurements(), SADF + "# hostname;interval;timestamp;x\n"),
        (lambda text: read_trace(written(text)), TRACE),
        (lambda text: load_rules(written(text)), RULES),
        (lambda text: load_spec(written(text)), EXPERIMENT),
        (lambda text: read_settings(written(text)), SETTINGS),
        (lambda text: Query(text).degrees(Data.of("t", [{"a": 1}])), "(a/2 is not very high) or a is low"),
        (parse_cpulist, "0-14:2,8"),
        (lambda text: parse_tolerances(text.split(), ["cpu"]), "0.05 cpu=1%"),
    ],
    ids=["table", "sadf", "trace", "rules", "experiment", "settings", "query", "cpus", "tolerances"],
)
def test_slips_of_the_hand_raise_only_user_errors(read, clean):
    chance, read_anyway = random.Random(0), 0
    for _ in range(100):
        at = chance.randrange(len(clean))
        with contextlib.suppress(UserError):
            read(clean[:at] + chance.choice(SIGNS) + clean[at + chance.randrange(3) :])
            read_anyway += 1
    assert 0 < read_anyway < 100


@pytest.mark.parametrize(
    ("read", "clean", "old", "new"),
    [
        (read_settings, SETTINGS, "true", "Yes"),
        (read_settings, SETTINGS, "max", "MAX"),
        (read_settings, SETTINGS, "0.", "0,"),
        (read_settings, SETTINGS, "  act", "  rules: null\n  key: ~\n  act"),
        (load_rules, RULES, "wait is low then relief is mild", "Wait IS Low THEN Relief is MILD"),
        (load_rules, RULES, "with 0.8", "with 0,8"),
        (load_rules, RULES, "[0, 0, 0.5]", "[0, 0, '0,5']"),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "",
)
def test_other_spellings_give_the_same(read, clean, old, new):
    found = [read(written(text)) for text in (clean, clean.replace(old, new))]
    for rule in (rule for base in found for rule in getattr(base, "rules", ())):
        rule.text = ""
    assert old in clean
    assert found[0] == found[1]


def laughs(levels):
    return "a0: &a0 x\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 10}]\n" for i in range(levels))


@pytest.mark.parametrize(
    ("read", "text", "message"),
    [
        (read_settings, "agent: {interval: 1,5}", "line 1: '5' is a name with no value; write decimals with"),
        (read_settings, "agent: {act: no, ACT: yes}", "'ACT' is already on line 1"),
        (read_settings, "agent:\n\tact: no", "line 2: not valid YAML.*no tabs"),
        (read_settings, "agent:\n  act:\xa0no\n  node: a", "not valid YAML.*no-break spaces"),
        (read_yaml, laughs(9), "once its aliases are written out"),
        (read_yaml, "a: &a [*a]", "once its aliases are written out"),
        (load_spec, EXPERIMENT.replace("cc -f", "cc\xa0-f"), "line 5: the command has a no-break space"),
        (load_spec, EXPERIMENT.replace("cc -f", "c" * 2**16), "line 5: a command is longer than the limit"),
        (read_trace, "time,task,a,b\n0,x,1,23%\n", "'23%' in column 'b' is not a number"),
    ],
    ids=lambda value: ascii(value[:24]) if isinstance(value, str) else "",
)
def test_refusals_name_the_cause(read, text, message):
    with pytest.raises(UserError, match=message):
        read(written(text))


def test_aliases_in_moderation():
    assert len(read_yaml(written(laughs(3))).mapping("")["a3"].sequence("")) == 10


def test_a_traces_remarks_are_no_metric():
    trace = read_trace(written("time,task,Remarks,cpu\n0,a,see run 2,0.5\n1,a,,0.25\n"))
    assert (trace.metrics, trace.left_out, trace.values.tolist()) == (["cpu"], ["Remarks"], [[0.5], [0.25]])


def test_a_total_under_sadfs_rows():
    data = read_data(written(SADF + "Total;2;;0;4\n"))
    assert (data.numbers("%usr").tolist(), len(data.notes)) == ([1.5, 2.5], 1)


def test_records_that_share_no_columns_are_refused_before_they_are_laid_out():
    with pytest.raises(UserError, match="more than the limit"):
        Data.of("t", [{f"c{i}": 1} for i in range(10_000)])


def test_words_on_the_command_line():
    assert parse_tolerances(["0,05", "CPU = 1,5%"], ["cpu"]) == {"*": 0.05, "cpu": 0.015}
    assert len(parse_cpulist("0-65535,0-3")) == 65536
    with pytest.raises(UserError, match="over and over"):
        parse_cpulist("0-65535," * 10_000)


def test_a_large_frame_takes_little_more_memory_than_its_bytes():
    frame = b"\x80\0" + b"\xff" * 2**22
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="impossible size"):
            Decoder().decode(frame)
        assert tracemalloc.get_traced_memory()[1] < 5 * len(frame)
    finally:
        tracemalloc.stop()


def test_a_large_frames_integers_round_trip():
    numbers = np.random.default_rng(0).integers(-500, 500, (4, 100_000))
    (writer := Writer()).sparse([numbers])
    assert (Reader(writer.finish()).sparse([numbers.shape])[0] == numbers).all()


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE sources SET prefix = x'ff'",
        "UPDATE sources SET zero = NULL",
        "UPDATE metrics SET name = x'ff' WHERE name = 'cpu'",
        "UPDATE records SET body = '{' WHERE record = 'phase'",
    ],
)
def test_a_run_with_the_wrong_types(damage):
    (path := Path("r.trimtab")).write_bytes(gzip.decompress((SAMPLES / "run.trimtab.gz").read_bytes()))
    with contextlib.closing(sqlite3.connect(path)) as db, db:
        db.execute(damage)
    with pytest.raises(UserError, match="cannot be read as a run"), Run(path) as run:
        run.sources(), run.metrics(), merged([run, run])


def repacked(name, change):
    """The sample, with one member's JSON changed, or with a copy of a result under a new name."""
    with tarfile.open(SAMPLES / "sort.tar.gz") as old, tarfile.open("p.tar.gz", "w:gz") as new:
        files = {member.name: old.extractfile(member).read() for member in old}
        files[name] = change(json.loads(files.get(name, files["results/1.json"])))
        for own, data in files.items():
            data = data if isinstance(data, bytes) else json.dumps(data).encode()
            (member := tarfile.TarInfo(own)).size = len(data)
            new.addfile(member, io.BytesIO(data))
    return Path("p.tar.gz")


def with_spec(**fields):
    return lambda head: head | {"spec": head["spec"] | fields}


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("experiment.json", with_spec(fraction=0)),
        ("experiment.json", with_spec(methods={})),
        ("experiment.json", with_spec(responses={})),
        ("experiment.json", with_spec(blocks=10**9)),
        ("experiment.json", with_spec(design="fractional", fraction=64)),
        ("experiment.json", with_spec(methods={"m": {"run": ["{lost}"]}})),
        ("experiment.json", with_spec(given=["build"])),
        ("experiment.json", with_spec(name="../e")),
        ("experiment.json", lambda _: b'{"source": "\xff"}'),
        ("results/1.json", lambda result: result | {"setting": {"size": "100"}}),
        ("results/1.json", lambda result: result | {"values": {}}),
        ("results/1x.json", dict),
        ("results/1.json/inner", dict),
    ],
)
def test_a_pack_whose_parts_disagree(name, change):
    with pytest.raises(UserError, match=r"is damaged|is no whole pack"):
        unpack(repacked(name, change), Path("out"))


def test_a_packs_checksum_is_checked():
    data = bytearray((SAMPLES / "sort.tar.gz").read_bytes())
    data[-8] ^= 1
    Path("p.tar.gz").write_bytes(data)
    with pytest.raises(UserError, match="CRC check failed"):
        unpack(Path("p.tar.gz"), Path("out"))


def test_an_empty_pattern_of_files():
    with pytest.raises(UserError, match="matches nothing"):
        pack(unpack(repacked("experiment.json", with_spec(files=[""])), Path("out")), io.BytesIO())


def test_running_out_of_memory_is_one_line():
    Path("runs.csv").write_text("a,time\n" + "x,1\ny,2\n" * 2_000_000)
    code = """
import resource, sys, psutil
import trimtab.analysis.posthoc, trimtab.analysis.residuals, trimtab.reports.study.statistics
import trimtab.clients.inputs
from trimtab.clients.cli import main
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**25,) * 2)
sys.argv[1:] = "anova runs.csv --response time --factors a".split()
main()
"""
    done = subprocess.run(python(code), capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1), done.stderr
    assert "not enough memory" in done.stderr
