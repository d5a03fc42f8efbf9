import subprocess
import sys
from pathlib import Path

import pytest
from support import (
    EXAMPLES,
    TRIMTAB,
    assert_left_alone,
    build,
    need,
    python,
    recorded,
    require,
    trimtab,
    trimtab_json,
    until,
)

from trimtab.core.records import Action

FIO = "fio --name=job --size=4m --invalidate=0 --bs=4k --output=/dev/null"
SLICES = """
import h5py, numpy
with h5py.File("cube", "w") as file: file["d"] = numpy.ones((64, 128, 256))
with h5py.File("cube") as file: file["d"][:, 3], file["d"][:, 70]
"""
ROWS = "with recursive n(i) as (select 1 union all select i + 1 from n where i < 40000)"


def files():
    return {Path(file["path"]).name: file for file in trimtab_json("report", "last")["files"]}


def test_the_patterns_of_real_programs():
    need("fio", "sqlite3", "tar", "dd")
    table = f"create table t(i integer primary key, v); {ROWS} insert into t select i, zeroblob(600) from n"
    subprocess.run(["sqlite3", "rows", table], check=True)
    script = f"""
        dd if=/dev/zero of=zeros bs=8k count=500; tar cf archive zeros; cp rows scanned
        {FIO} --filename=hops --rw=read:28k; {FIO} --filename=anywhere --rw=randrw --bsrange=1k-16k
        sqlite3 scanned 'select sum(length(v)) from t'; "$@"
        sqlite3 rows '{ROWS} select sum((select length(v) from t where i = n.i * n.i * 7919 % 40000)) from n'
    """
    trimtab("run", "--observe", "sh", "-ec", script, "sh", *python(SLICES))
    found = files()
    truths = {"zeros": "sequential", "archive": "sequential", "scanned": "sequential", "hops": "strided"}
    truths |= {"cube": "strided", "anywhere": "random", "rows": "random"}
    assert {name: found[name]["pattern"] for name in truths} == truths
    assert [(found[name]["access"], found[name]["sizes"]) for name in ("archive", "rows", "anywhere")] == [
        ("writing", "uniform"),
        ("reading", "uniform"),
        ("both", "varying"),
    ]
    assert (found["zeros"]["written_bytes"], found["zeros"]["read_bytes"]) == (4096000, 4096000)


def test_small_writes_get_advice_and_a_path_stays_text():
    code = """
for name, buffering in (("<b>\\x1b[31m\\udcff", 0), ("buffered", -1)):
    with open(name, "wb", buffering) as file:
        for _ in range(40000): file.write(bytes(80))
"""
    trimtab("run", *python(code))
    advice = {name: file["advice"] for name, file in files().items()}
    assert advice == {"<b>\x1b[31m\\xff": ["40,000 writes of 80 bytes: buffer them"], "buffered": []}
    said = trimtab("report", "last").stdout
    assert "/<b>\\x1b[31m\\xff" in said
    trimtab("report", "last", "--html", "page.html")
    assert "&lt;b&gt;" in (page := Path("page.html").read_text()) and "/<b>" not in page


def test_with_no_probe_the_files_come_from_proc(spawn):
    code = """
import os, time
with open("in", "wb") as file: file.truncate(2**36)
source, target, begun = os.open("in", 0), os.open("out", os.O_WRONLY | os.O_CREAT), time.time()
while time.time() < begun + 4:
    os.write(target, os.read(source, 8192))
    os.lseek(source, 65536, os.SEEK_CUR)
    time.sleep(0.003)
"""
    trimtab("run", "--no-probe", *python(code))
    found = files()
    assert [(found[name]["pattern"], found[name]["access"]) for name in ("in", "out")] == [
        ("strided", "reading"),
        ("sequential", "writing"),
    ]
    assert 0 < found["out"]["written_bytes"] <= Path("out").stat().st_size


@pytest.fixture
def reader():
    """Gives the command for a pattern and a number of passes over a file that is not cached."""
    kind = subprocess.check_output(["stat", "-f", "-c", "%T", "."], text=True)
    require(kind != "tmpfs\n", "a temporary folder on a disk")
    subprocess.run("head -c 128M /dev/urandom > big; sync big", shell=True, check=True)
    program = build(EXAMPLES / "reader.c")
    yield lambda pattern, passes: [program, "big", pattern, 0, 4096, 32768, passes]
    Path("big").unlink()


def prefetching():
    return [action for action in recorded(Action) if action.actuator == "prefetch"]


def test_a_cold_strided_reader_is_prefetched_for_until_undone(reader, spawn):
    job = spawn([TRIMTAB, "run", *reader("strided", 10**6)], stderr=subprocess.DEVNULL)
    until(prefetching, 60)
    assert "Undid 1 action." in trimtab("undo", "last").stdout
    job.terminate()
    job.wait(60)
    assert files()["big"]["prefetches"] > 0
    explained = trimtab_json("explain", "last")
    assert explained["actions"][-1]["decision"]["memberships"]["file_strided"] == {"likely": 1}
    assert prefetching()[-1].undone_because == "a person undid it"
    (streaming,) = (entry for entry in explained["not_fired"] if entry["output"] == "streaming")
    assert "'file_sequential is likely' held at 0.00" in streaming["held_back"]


def test_a_route_is_learned_in_one_run_and_prefetched_in_the_next(reader, spawn):
    trimtab("run", *reader("shuffled", 2))
    assert (files()["big"]["pattern"], prefetching()) == ("random", [])
    spawn([TRIMTAB, "run", *reader("shuffled", 10**6)], stderr=subprocess.DEVNULL)
    until(prefetching, 60)
    assert trimtab_json("explain", "last")["actions"][-1]["decision"]["inputs"]["file_predictable"] > 0.5


@pytest.mark.alone
def test_a_cached_strided_reader_is_left_alone():
    Path("data").write_bytes(bytes(2**24))
    code = """
import os, time
file, begun = os.open("data", 0), time.time()
while time.time() < begun + 2: [os.pread(file, 4096, offset) for offset in range(0, 2**24, 2**14)]
"""
    assert "waited" not in trimtab("run", sys.executable, "-c", code).stderr
    assert_left_alone()
    assert (files()["data"]["pattern"], files()["data"]["prefetches"]) == ("strided", 0)
