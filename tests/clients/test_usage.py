"""`usage`, `nodes` and the filters of `runs`, on a private store and over aggregators."""

import csv
import os
import signal
import time
from pathlib import Path

import pytest
from stores import DAY, NOW, OTHER_UID, store_job
from support import TRIMTAB, refusal, trimtab, trimtab_json, until

from trimtab.clients import runs
from trimtab.core.errors import UserError
from trimtab.core.times import parse_time
from trimtab.daemon.transport import unix

NASTY = '=cmd|"<script>alert(1)</script>\x1b[2J\n'


def test_usage_in_each_form_and_names_stay_text():
    store_job(1, used=20, name=NASTY, account=NASTY)
    store_job(2, used=150, uid=OTHER_UID, age=3 * DAY)
    first, second = trimtab_json("usage")
    amounts = {
        "cpu_seconds": 20,
        "allocated_cpu_seconds": 200,
        "wasted_cpu_seconds": 180,
        "saved_cpu_seconds": 0,
    }
    assert ({"key": "nobody", "jobs": 1} | amounts).items() <= first.items()
    assert (second["key"], first["memory_byte_seconds"] / first["allocated_memory_byte_seconds"]) == (
        "daemon",
        0.25,
    )
    assert trimtab_json("usage", "--since", "2d") == [first]
    text = trimtab("usage", "--by", "account").stdout
    assert ("s1 of nobody" in text, "\x1b" in text) == (True, False)
    rows = list(csv.DictReader(trimtab("usage", "--by", "account", "--csv").stdout.splitlines()))
    assert ([row["key"][:5] for row in rows], list(rows[0])) == (["'=cmd", "physi"], list(first))
    trimtab("usage", "--by", "account", "--html", "usage.html")
    page = Path("usage.html").read_text()
    assert ("<script" in page, page.count("&lt;script&gt;"), "image/svg" in page) == (False, 2, True)


def test_the_filters_of_runs():
    for number in range(5):
        store_job(number, age=(5 - number) * DAY, **{"uid": OTHER_UID} if number == 3 else {})

    def listed(*filters):
        return "".join(run["batch_job_id"] for run in trimtab_json("runs", *filters))

    assert listed("--limit", 2) == "34"
    assert listed("--since", "4.5d", "--until", "36h") == "123"
    assert listed("--user", "nobody", "--limit", 2) == "24"
    assert "is no time" in refusal("runs", "--since", "soon")
    assert "no user" in refusal("usage", "--user", "no one")


def test_times_as_people_write_them():
    ago = {"7d": 7 * DAY, "90 minutes ago": 5400, "now-2weeks": 14 * DAY, "12H": DAY / 2, "now": 0}
    assert {text: round(time.time() - parse_time(text), -1) for text in ago} == ago
    assert [parse_time(text) for text in ("2026-03-01T00:00Z", "@1772323200", "1772323200")] == [
        1772323200
    ] * 3
    assert (
        parse_time("2026-03")
        == parse_time("2026-03-01 00:00")
        == time.mktime((2026, 3, 1, 0, 0, 0, 0, 0, -1))
    )
    assert NOW - 2 * DAY - 3600 < parse_time("yesterday") < parse_time("today") <= time.time()


def test_a_job_across_two_aggregators_is_whole_and_silence_is_an_error(spawn, monkeypatch):
    nodes, services = ["node1", "node2"], []
    monkeypatch.setenv("TRIMTAB_SERVICE", runtime := f"{os.environ['XDG_RUNTIME_DIR']}/system")
    Path("settings.yaml").write_text("aggregator: {slurm: off, metrics: off}")
    for node, used in zip(nodes, (150, 30), strict=True):
        store_job(7, folder=f"{node}/runs", nodes=nodes, served=[node], used=used)
        for number in range(8 * (node == "node1")):
            for host, seconds in (("node1", 100), ("node3", 150)):
                store_job(
                    f"{seconds}{number}",
                    folder="node1/runs",
                    age=9 * DAY,
                    nodes=[host],
                    seconds=seconds + number,
                )
        options = ["--system", "--config=settings.yaml", f"--listen=ipc://{runtime}/{node}"]
        services.append(spawn(["env", f"TRIMTAB_HOME={node}", TRIMTAB, "aggregator", *options]))
    until(lambda: all(unix.answers(Path(runtime, f"aggregator-{one.pid}.sock")) for one in services), 60)

    (row,) = trimtab_json("usage", "--since", "1d")
    assert (row["jobs"], row["cpu_seconds"], row["allocated_cpu_seconds"]) == (1, 180, 400)
    assert [run["id"] for run in trimtab_json("runs", "--since", "1d")] == ["s7"]
    used = trimtab_json("report", "7")["efficiency"]
    assert (used["nodes"], used["cpu_efficiency"]) == (nodes, 0.45)
    assert [(pace["node"], pace["slow"]) for pace in trimtab_json("nodes")] == [
        ("node3", True),
        ("node1", False),
    ]

    services[1].send_signal(signal.SIGSTOP)
    monkeypatch.setattr(runs, "READ_SECONDS", 0.5)
    with pytest.raises(UserError, match="gave no answer"):
        runs.list_runs()
    services[1].kill()
    services[1].wait()
    assert "leave out node2" in trimtab("report", "7").stdout
