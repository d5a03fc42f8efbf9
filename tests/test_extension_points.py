"""A sensor, an actuator, a detector and a scheduler are each one file and one line, as the docs say."""

import json
import shutil
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest
from support import ROOT, free_port, recorded, until

import trimtab.core
from trimtab.core.records import Action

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
    start = f"import sys; sys.path.insert(0, {str(copy.parent)!r}); from trimtab.clients.cli import main; main()"
    return [sys.executable, "-c", start]


def test_each_extension_reaches_every_client_and_is_undone_after_kill_9(extended, spawn, monkeypatch):
    def ask(*arguments):
        return subprocess.run([*extended, *arguments], capture_output=True, text=True, check=True).stdout

    def dumps():
        return int(Path(f"/proc/{Path('pid').read_text().strip()}/coredump_filter").read_text(), 16)

    def metrics():
        with urllib.request.urlopen(f"http://{address}/metrics") as page:
            return page.read().decode()

    address, original = f"127.0.0.1:{free_port()}", int(Path("/proc/self/coredump_filter").read_text(), 16)
    spawn([*extended, "aggregator", "--metrics", address])
    agent = spawn([*extended, "agent", "--interval", "0.2"])
    until(lambda: subprocess.run([*extended, "nodes"], capture_output=True).returncode == 0 or True)
    Path("rules.yaml").write_text(RULES)
    monkeypatch.setenv("MADE_UP_JOB", "7")
    script = "echo $$ > pid; read line"
    options = ["--rules", "rules.yaml", "--tag", "made_up=1"]
    until(lambda: listening(address) and 'trimtab_fan_turns_total{fan="rear"' in metrics().replace("node", "~"), 60)
