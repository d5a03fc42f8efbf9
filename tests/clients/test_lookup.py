"""How runs, tasks and rows are found and named."""

import os
import tempfile
from pathlib import Path

import pytest
from support import TRIMTAB, refusal, trimtab, trimtab_json, until

from trimtab.clients.commands import options
from trimtab.core.records import Action, Region
from trimtab.daemon.transport import unix
from trimtab.reports.run.names import in_natural_order, region_name
from trimtab.reports.run.report import _plain


def test_tasks_are_listed_in_natural_order():
    names = {"a": "rank10:lmp:7", "b": "rank2:lmp:30/100", "c": "rank2:lmp:30/31", "d": "rank0:lmp:90"}
    listed = _plain(Action("1", "pin", 0.0, "", "user", list(names)), names)["tasks"]
    assert listed == [names[key] for key in "dcba"]
    assert in_natural_order(["x²", "10", "x", "9"]) == ["9", "10", "x", "x²"]


@pytest.mark.parametrize(
    ("function", "shown"),
    [
        ("__pyx_pf_7sklearn_9splitting_8Splitter_4find_split._omp_fn.0", "Splitter_find_split._omp_fn.0"),
        ("sweep_2d._omp_fn.1", "sweep_2d._omp_fn.1"),
    ],
)
def test_cythons_symbols_are_shortened(function, shown):
    region = Region("1", "a", "openmp", "splitting.so+0x10", 1, 1, 1, 0, 1, 1, function=function)
    assert region_name(region) == f"{shown} in splitting.so+0x10"


def test_conditions_are_taken_as_a_report_prints_them():
    found = options.conditions(["flags=-O3 -fsanitize=address,undefined, threads=2", "size=9,method=a"])
    assert found == {"flags": "-O3 -fsanitize=address,undefined", "threads": "2", "size": "9", "method": "a"}


def test_named_runs_are_compared_alone_and_a_services_runs_are_learned_from(spawn, monkeypatch):
    for _ in range(2):
        trimtab("run", "true")
    first, second = (run["id"] for run in trimtab_json("runs"))
    Path("home/runs/0-damaged.trimtab").write_text("no database")
    assert trimtab("compare", first, second).stderr == ""
    assert "damaged" in trimtab("runs").stderr
    Path("home/runs/0-damaged.trimtab").unlink()

    with tempfile.TemporaryDirectory(dir=os.environ["XDG_RUNTIME_DIR"]) as runtime:
        monkeypatch.setenv("TRIMTAB_SERVICE", runtime)
        Path("settings.yaml").write_text("admins: []")
        service = spawn([TRIMTAB, "aggregator", "--system", "--config=settings.yaml", "--metrics=off"])
        until(lambda: unix.answers(Path(runtime, f"aggregator-{service.pid}.sock")))
        monkeypatch.setenv("TRIMTAB_HOME", "elsewhere")
        assert "no action in 2 runs" in refusal("rules", "learn")
        assert "no action in 1 run" in refusal("rules", "learn", first, first)
        assert trimtab_json("rules", "replay", first)["id"] == first
