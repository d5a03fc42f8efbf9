"""Runs commands in a process that is forked with their libraries loaded, which saves seconds for each."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from multiprocessing import forkserver
from pathlib import Path

# None of these starts a job, or reads the environment that its process began with.
COMMANDS = (
    "jobs",
    "runs",
    "report",
    "export",
    "explain",
    "set",
    "undo",
    "rules",
    "reduce",
    "restore",
    "topology",
    "keys",
    "compare",
    "roofline",
    "predict",
    "query",
)
_MODULES = (
    "clients.cli",
    "clients.runs",
    "reports.run.export",
    "reports.run.explanation",
    "reports.study.rule_plots",
    "reports.html.run_page",
    "clients.inputs",
)
_server = multiprocessing.get_context("forkserver")
_server.set_forkserver_preload(
    ["pytest", "sklearn.cluster", "sklearn.decomposition", *(f"trimtab.{name}" for name in _MODULES)]
)


def _main(command, environment, folder):
    from threadpoolctl import threadpool_limits

    from trimtab.clients.cli import main

    for descriptor in (1, 2):
        os.dup2(os.open(Path(folder, str(descriptor)), os.O_WRONLY | os.O_CREAT), descriptor)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = command
    with threadpool_limits(1):
        main()


def start():
    """Before any test replaces stderr."""
    forkserver.ensure_running()


def run(command):
    with tempfile.TemporaryDirectory() as folder:
        process = _server.Process(target=_main, args=(command, dict(os.environ), folder), daemon=True)
        process.start()
        process.join(120)
        process.kill()
        return subprocess.CompletedProcess(
            command, process.exitcode, *(Path(folder, name).read_text() for name in "12")
        )
