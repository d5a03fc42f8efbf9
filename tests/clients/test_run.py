"""A command under `trimtab run` behaves as it would alone."""

import json
import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import TRIMTAB, python, trimtab, trimtab_json, until

PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
COUNTER = """
import signal, sys, time
seen = []
signal.signal(int(sys.argv[1]), lambda *_: seen.append(1))
print(flush=True)
while not seen: time.sleep(0.01)
time.sleep(0.3)
print(len(seen))
"""


def test_input_output_and_status_are_the_commands_own():
    done = trimtab("run", "--", "sh", "-c", "cat; echo oops >&2; exit 7", input="in\n", status=7)
    assert (done.stdout, done.stderr.splitlines()[0]) == ("in\n", "oops")
    assert trimtab_json("report", "last")["exit_code"] == 7


def test_what_a_process_inherits_is_unchanged():
    command = [
        "sh",
        "-c",
        "env; umask; ulimit -a; ls /proc/self/fd; exec grep -E '^Sig[BI]|^Cpus' /proc/self/status",
    ]
    options = {"env": os.environ | {"LC_ALL": "", "LANG": "C", "ODD": "\udcff"}, "errors": "surrogateescape"}
    alone = subprocess.run(command, capture_output=True, **options).stdout
    assert trimtab("run", "--no-probe", *command, **options).stdout == alone


@pytest.mark.parametrize(("command", "status"), [("no-such-program", 127), ("/etc/passwd", 126), ("/", 126)])
def test_a_command_that_cannot_run_exits_as_in_a_shell(command, status):
    assert trimtab("run", "--", command, status=status).stderr.count("\n") == 1
    assert trimtab_json("runs") == []


def test_a_script_with_no_interpreter_line_runs():
    Path("script").write_text("echo ran\n")
    Path("script").chmod(0o755)
    assert trimtab("run", "./script").stdout == "ran\n"


def test_death_by_a_signal_is_passed_up():
    trimtab("run", "--", "sh", "-c", "kill -TERM $$", status=-signal.SIGTERM)
    assert trimtab_json("report", "last")["exit_code"] == 143


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_arrives_exactly_once(spawn, send, number):
    run = spawn([TRIMTAB, "run", *python(COUNTER, int(number))], **PIPES)
    run.stdout.readline()
    until(lambda: trimtab_json("jobs"))
    send(run.pid, number)
    assert (run.communicate(timeout=20)[0], run.returncode) == ("1\n", 0)


def test_the_terminal_is_the_commands_and_ctrl_c_reaches_it(spawn):
    keyboard, terminal = pty.openpty()
    # Python would sleep through a signal that came just before one long sleep.
    code = "import os, time; print('got', input(), os.isatty(1), flush=True)\nwhile True: time.sleep(0.1)"
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    run = spawn(
        [TRIMTAB, "run", *python(code)], preexec_fn=lambda: os.close(os.open(os.ttyname(0), 2)), **streams
    )
    os.write(keyboard, b"typed\n")
    screen = b""
    while b"got typed True" not in screen:
        screen += os.read(keyboard, 4096)
    os.write(keyboard, b"\x03")
    assert run.wait(20) == -signal.SIGINT
    assert trimtab_json("report", "last")["signal"] == signal.SIGINT


def test_a_closed_pipe_ends_the_command():
    done = subprocess.run(
        ["bash", "-c", f"{TRIMTAB} run yes | head -1; echo ${{PIPESTATUS[0]}}"], text=True, **PIPES
    )
    assert done.stdout == "y\n141\n"


def test_a_background_child_outlives_the_run_and_does_not_hold_it_up():
    pid = int(trimtab("run", "sh", "-c", "sleep 60 >/dev/null 2>&1 & echo $!", timeout=30).stdout)
    assert Path(f"/proc/{pid}/comm").read_text() == "sleep\n"
    os.kill(pid, signal.SIGKILL)


def test_thousands_of_children_and_exact_totals():
    code = """
import os, time
for batch in range(30):
    for _ in range(100):
        if os.fork() == 0:
            time.sleep(0.01)
            os._exit(0)
    for _ in range(100):
        os.wait()
print(sum(os.times()[:4]))
"""
    own_count = float(trimtab("run", sys.executable, "-S", "-c", code).stdout)
    report = trimtab_json("report", "last")
    assert report["cpu_seconds"] == pytest.approx(own_count, abs=0.1)
    assert report["totals_exact"]


def test_the_time_of_a_child_that_outlives_the_command_counts():
    code = """
import os, time
reader, writer = os.pipe()
if os.fork():
    os.close(writer)
    os.read(reader, 1)
else:
    while time.process_time() < 2.5: pass
    os.close(writer)
    time.sleep(1)
"""
    trimtab("run", sys.executable, "-S", "-c", code)
    report = trimtab_json("report", "last")
    assert (1 < report["cpu_seconds"] < 3, report["totals_exact"]) == (True, False)


def test_nothing_is_left_behind():
    trimtab("run", "true")
    left = {path.name[:6] for path in Path(os.environ["XDG_RUNTIME_DIR"]).rglob("*") if not path.is_dir()}
    assert left == {"rules-"}


def test_runs_at_once_share_a_store(spawn):
    runs = [spawn([TRIMTAB, "run", "--tag", f"n={n}", "sleep", "0.5"], **PIPES) for n in range(4)]
    assert [run.wait(30) for run in runs] == [0] * 4
    assert sorted(run["tags"]["n"] for run in trimtab_json("runs")) == list("0123")
    assert len(json.loads(trimtab("runs", "--tag", "n=2", "--json").stdout)) == 1
