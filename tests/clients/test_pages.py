import json
from pathlib import Path

import numpy as np
from browser import opened
from simulation import new_job
from support import EXAMPLES, TRIMTAB, build, recorded, trimtab, trimtab_json, until

from trimtab.core.records import (
    Action,
    Ending,
    Grouping,
    Mark,
    Outlier,
    Phase,
    Region,
    Task,
    TaskClass,
    Volume,
)
from trimtab.core.samples import Samples
from trimtab.daemon.reduction.reducer import Reducer
from trimtab.store.format import Source
from trimtab.store.writer import RunWriter

NASTY = "<script>alert(1)</script><img src=//x> $\\frac$ \x1b[2J"


def test_a_real_runs_page_and_trace(spawn):
    job = spawn(
        [
            TRIMTAB,
            "run",
            "--tag",
            f"t={NASTY}",
            build(EXAMPLES / "stencil.c", "-fopenmp", name="$<b>$"),
            200,
            10**9,
        ]
    )
    until(lambda: trimtab_json("jobs"))
    until(lambda: "Stopped" in trimtab("set", "last", "spin=off", f"note={NASTY}", status=None).stdout)
    until(lambda: any(volume.through > 2 for volume in recorded(Volume)))
    job.terminate()
    job.wait(20)
    trimtab("report", "last", "--html", "run.html")
    with opened("run.html") as page:
        text = page.find_element("tag name", "body").text
        assert text.index("took") < text.index("Timeline") < text.index("Tasks") < text.index("Regions")
        assert NASTY.replace("\x1b", "\\x1b") in text
        assert page.find_elements("css selector", "script, b") == []
        assert "#pragma omp parallel for" in page.find_element("tag name", "mark").text

    events = json.loads(trimtab("export", "last", "--format", "perfetto").stdout)["traceEvents"]
    assert [event["name"] for event in events if event["ph"] == "i"] == [NASTY]
    assert {"phases", "actions"} <= {event.get("cat") for event in events}
    assert max(event["args"]["value"] for event in events if event["name"] == "job_cpu") > 0.3


def test_a_thousand_tasks_over_a_day():
    chance, ranks = np.random.default_rng(0), range(1000)
    threads, processes = ([f"{kind}{i}.1" for i in ranks] for kind in "tp")
    writer, reducer = RunWriter(Path("runs"), new_job("a1", cpus=list(ranks))), Reducer(1, {})
    for tick in range(1, 481):
        values = chance.random((1000, 8)) * [0.3, 0.5, 0, 0, 0, 0, 0, 0] + (np.arange(1000) % 2)[:, None] / 2
        reducer.add(
            [
                Samples("threads", 180.0 * tick, threads, values),
                Samples("job", 180.0 * tick, ["job"], values.sum(0)[None, :5]),
            ]
        )
        if tick % 40 == 0:
            writer.add(Source("s", "", 0.0), tick, reducer.flush().frames, [])
    Path("secret").write_text("hidden")
    writer.add_records(
        [
            *(Task(processes[i], i, None, "app", i) for i in ranks),
            *(Task(threads[i], i, i, "app") for i in ranks),
            *(Phase(str(i), ("compute", "io")[i % 2], 8.64 * i, 8.64 * (i + 1), False) for i in range(10000)),
            *(Action(str(i), "pin", 8.0 * i, "Moved it", "rules", []) for i in range(10000)),
            Mark("m", 5e4, "ann", "hm"),
            *(
                Region(
                    str(i), processes[i], "openmp", "r", 1, 1, 1, 0, 1, 1, function="f", file="secret", line=1
                )
                for i in ranks
            ),
            Grouping(
                "thread",
                [TaskClass(c, None, threads[c::2], []) for c in (0, 1)],
                ["cpu"],
                [Outlier(threads[3], 1, 2)],
                1,
            ),
            Ending(wall_seconds=86400, cpu_seconds=1e7),
        ]
    )
    writer.commit()
    trimtab("report", writer.path, "--html", "day.html")
    assert Path("day.html").stat().st_size < 5e6
    assert "hidden" not in Path("day.html").read_text()
    with opened("day.html") as page:
        assert len(page.find_elements("tag name", "img")) == 3
        assert page.execute_script("return document.body.scrollHeight") < 6000
