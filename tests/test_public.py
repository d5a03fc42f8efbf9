"""The public surface is exactly what the docs list, and the README's commands work."""

import dataclasses
import os
import re
import shlex
import sys
from pathlib import Path

import click
import preloaded
from support import EXAMPLES, ROOT, TRIMTAB, trimtab

from trimtab import clients, probe
from trimtab.clients import client, stored
from trimtab.clients.cli import trimtab as top


def table(page, header):
    """The first cell of each row, with what the second has in backquotes."""
    tables = re.findall(rf"^{re.escape(header)}\n\S+\n((?:\|.*\n)+)", (ROOT / page).read_text(), re.M)
    rows = (line.split("|")[1:3] for rows in tables for line in rows.splitlines())
    return {first.strip().replace("`", ""): set(re.findall("`(.+?)`", second)) for first, second in rows}


def commands(group, path=()):
    for name in group.list_commands(None):
        if isinstance(command := group.get_command(None, name), click.Group):
            yield from commands(command, (*path, name))
        elif not command.hidden:
            options = [one for one in command.params if isinstance(one, click.Option) and not one.hidden]
            yield " ".join([*path, name]), {max(one.opts, key=len) for one in options}


def members(kind):
    fields = [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    return {name for name in (*vars(kind), *fields) if not name.startswith("_")}


def test_the_commands_and_options_are_those_listed():
    listed = table("docs/commands.md", "| Command | Options | Does |")
    named = {re.match(r"[a-z]+( [a-z]+)?", usage)[0]: options for usage, options in listed.items()}
    assert named == dict(commands(top))


def test_the_python_and_c_names_are_those_listed():
    header = Path(probe.get_include(), "trimtab.h").read_text()
    assert table("docs/public.md", "| In | Names |") == {
        "trimtab.clients": set(clients.__all__),
        "What connect gives": members(client.Client),
        "One of its sensors": members(client.LiveSensor),
        "One of its actuators": members(client.LiveActuator),
        "What open_run gives": members(stored.StoredRun) | {"report"},
        "trimtab.probe": set(probe.__all__),
        "probe.Sensor": members(probe.Sensor),
        "probe.Knob": members(probe.Knob),
        "trimtab.h": set(re.findall(r"\btrimtab_(?!probe_)\w+", header)),
    }
    assert all(hasattr(module, name) for module in (clients, probe) for name in module.__all__)


def test_the_readmes_quick_start(monkeypatch):
    """test_install.py has the README's first example, the install and the demo."""
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # two would crawl beside other tests
    Path("examples").symlink_to(EXAMPLES)
    lines = re.findall(r"^trimtab (.*)", (ROOT / "README.md").read_text(), re.M)
    said = ""
    for words in (shlex.split(line, comments=True) for line in lines):
        done = trimtab(*words) if words[0] == "run" else preloaded.run([TRIMTAB, *words])
        assert done.returncode == 0, done.stderr
        said += done.stdout
    for expected in ("answer ", "Command: python examples/boosting.py", "pinning", "Nothing was run"):
        assert expected in said
    assert "boosting.py" in Path("run.html").read_text()
