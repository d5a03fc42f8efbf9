"""A sensor, an actuator, a detector and a scheduler are each one file and one line, as the docs say."""

import json
import re
import shutil
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest
from support import ROOT, recorded, until

import trimtab.core
from trimtab.core.records import Action, Job

EXTENSIONS = {
    "sensor": ("sensors", "FILES = (", "made_up"),
    "scheduler": ("sensors/schedulers", "FILES = (", "made_up"),
    "detector": ("control/detectors", "DETECTORS = (", "made_up"),
    "actuator": ("actuators", "CLASSES = (", "made_up:Dumps"),
}
RULES = """
inputs:
  fan_turns: {range: [0, 100], terms: {fast: {trapezoid: [15, 20, 100, 100]}}}
  can_filter_dumps: {range: [0, 1], terms: {yes: {triangle: [0, 1, 1]}}}
outputs:
  loud: {when: fan_turns is fast and can_filter_dumps is yes, actuator: dumps, finding: The fans were loud.}
  humming: {when: fan_turns is fast, renews: dumps}
"""


@pytest.fixture
def extended(tmp_path):
    """The command of a copy of trimtab with the four added."""
    copy, installed = tmp_path / "site/trimtab", Path(trimtab.core.__file__).parent.parent
    for folder in installed.glob("*/__init__.py"):
        shutil.copytree(folder.parent, copy / folder.parent.name)
    for kind, (folder, opening, name) in EXTENSIONS.items():
        shutil.copy(ROOT / f"tests/extensions/{kind}.py", copy / folder / "made_up.py")
        catalogue = copy / folder / "catalogue.py"
        catalogue.write_text(catalogue.read_text().replace(f"\n{opening}\n", f'\n{opening}\n    "{name}",\n'))
    return ["env", f"PYTHONPATH={copy.parent}", sys.executable, "-m", "trimtab.clients"]


def test_each_extension_reaches_every_client_and_is_undone_after_kill_9(extended, spawn, monkeypatch):
    def ask(*arguments):
        done = subprocess.run([*extended, *arguments], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def dumps(pid):
        return int(Path(f"/proc/{pid}/coredump_filter").read_text(), 16)

    def metrics():
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as reply:
            return reply.read().decode()

    with monkeypatch.context() as patch:
        patch.setenv("MADE_UP_JOB", "7")
        ask("run", "sleep", "0.5")
    report = json.loads(ask("report", "last", "--json"))
    assert (report["scheduler"], report["efficiency"]["settings"]) == ("made_up", ["#MADE_UP --nodes=1"])

    aggregator = spawn([*extended, "aggregator", "--metrics", ":0"], stderr=subprocess.PIPE)
    url = re.search(r"http://127\.0\.0\.1:\d+/metrics", aggregator.stderr.readline())[0]
    agent = spawn([*extended, "agent", "--interval", "0.2"])
    until(lambda: re.search(r'trimtab_fan_turns_total\{.*fan="rear"', metrics()), 60)
    Path("rules.yaml").write_text(RULES)
    options = ["--rules", "rules.yaml", "--tag", "made_up=1"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    run = spawn([*extended, "run", *options, "sh", "-c", "echo $$; read line"], **pipes)
    pid = int(run.stdout.readline())
    until(lambda: dumps(pid) == 1, 60)
    until(
        lambda: all(text in metrics() for text in ('actuator="dumps"', 'kind="loud"', 'kind="made_up"')), 60
    )
    assert "dumps=VALUE" in ask("set", "--help")
    assert ask("set", "last", "dumps=2") == "Set dumps to 2.\n"
    until(lambda: len(recorded(Action)) == 2)
    assert dumps(pid) == 2 != dumps("self")

    agent.kill()
    until(lambda: dumps(pid) == dumps("self"))
    run.communicate("\n", timeout=60)
    key = next(job.key for job in recorded(Job) if job.tags)
    report = json.loads(ask("report", key, "--json"))
    assert {finding["kind"] for finding in report["findings"]} >= {"loud", "made_up"}
    assert [(action["actuator"], action["by"]) for action in report["actions"]] == [
        ("dumps", "rules"),
        ("dumps", "user"),
    ]
    assert all(text in ask("explain", key) for text in ("fan_turns", "Filtered its core dumps"))
    assert "fan:rear" in ask("export", key, "--scope", "fan")
