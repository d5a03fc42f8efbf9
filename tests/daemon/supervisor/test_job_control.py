"""At a real terminal, a shell and its user cannot tell `trimtab run COMMAND` from `COMMAND`."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from support import TRIMTAB, python, until
from terminal import CTRL_C, CTRL_Z, PROMPT, Terminal

# It obeys one line of input at a time.
JOB = """
import os, signal, sys
if "group" in sys.argv:
    os.setpgid(0, 0)
print("pid", os.getpid(), flush=True)
for line in open("/dev/tty"):
    exec(line)
    print("did", line.strip(), flush=True)
"""
SLEEPER = "sh -c 'echo pid $$; exec sleep 600'"
GROUPS = pytest.mark.parametrize("group", ["", "group"])


@pytest.fixture
def terminal(spawn):
    Path("job.py").write_text(JOB)
    opened = Terminal(spawn)
    yield opened
    opened.close()


def start(terminal, command):
    terminal.type(f"{TRIMTAB} run -- {command}\n")
    return psutil.Process(int(terminal.expect(r"pid (\d+)\r")[1]))


def start_job(terminal, group, after=""):
    job = start(terminal, f"{sys.executable} -S job.py {group} {after}")
    obey(terminal, "pass")
    return job


def obey(terminal, line):
    terminal.type(line + "\n")
    terminal.expect("did .*\r")


def stopped(process):
    return process.status() == psutil.STATUS_STOPPED


def ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_ctrl_c_reaches_what_timeout_runs(terminal):
    job = start(terminal, f"timeout 600 {SLEEPER}")
    terminal.type(CTRL_C)
    assert terminal.status() == 130
    assert ended(job)


def test_what_timeout_runs_reads_the_terminal(terminal):
    start(terminal, "timeout 600 sh -c 'echo pid $$; read word; echo got $word; exit 3'")
    terminal.type("this\n")
    terminal.expect("got this")
    assert terminal.status() == 3


@pytest.mark.parametrize("name", ["TERM", "KILL"])
def test_kill_by_job_number_reaches_what_timeout_runs(terminal, name):
    job = start(terminal, f"timeout 600 {SLEEPER} &")
    until(lambda: len([p for p in terminal.shell.children(recursive=True) if "relay" in p.name()]) == 2)
    terminal.type(f"kill -{name} %1\n")
    terminal.expect("Terminated" if name == "TERM" else "Killed")
    until(lambda: ended(job))


@GROUPS
def test_ctrl_z_and_fg_and_a_job_that_suspends_itself(terminal, group):
    job = start_job(terminal, group)
    for keys in (CTRL_Z, "os.kill(os.getpid(), signal.SIGTSTP)\n", "os.kill(os.getpid(), signal.SIGSTOP)\n"):
        terminal.type(keys)
        assert terminal.status() == 128 + (signal.SIGSTOP if "SIGSTOP" in keys else signal.SIGTSTP)
        assert stopped(job)
        terminal.type("fg\n")
        until(lambda: not stopped(job) and terminal.foreground == os.getpgid(job.pid))
        terminal.type("print('back', 6 * 7)\n")
        terminal.expect("back 42\r\ndid .*\r")
    terminal.type("sys.exit(5)\n")
    assert terminal.status() == 5


def test_a_job_that_ignores_ctrl_z_keeps_the_terminal(terminal):
    start_job(terminal, "")
    obey(terminal, "signal.signal(signal.SIGTSTP, lambda *_: os.write(1, b'ca' + b'ught'))")
    terminal.type(CTRL_Z)
    terminal.expect("caught")
    terminal.type("sys.exit(5)\n")
    assert terminal.status() == 5


@GROUPS
def test_a_read_in_the_background_stops_the_job_until_fg(terminal, group):
    job = start(terminal, f"{sys.executable} -S job.py {group} &")
    terminal.expect("Stopped")
    terminal.type("fg\n")
    until(lambda: not stopped(job))
    terminal.type("sys.exit(5)\n")
    terminal.expect("trimtab: run")
    assert terminal.status() == 5


def test_a_pipeline_stops_and_goes_on_as_one(terminal):
    job = start_job(terminal, "group", "| cat")
    terminal.type(CTRL_Z)
    terminal.expect("Stopped")
    terminal.expect(PROMPT)
    terminal.type("fg\n")
    until(lambda: not stopped(job))
    obey(terminal, "pass")
    terminal.type(CTRL_C)
    assert terminal.status() == 130


def test_a_pager_after_a_job_with_its_own_group_reads_the_terminal(terminal):
    pager = "sh -c 'head -1; while [ ! -e go ]; do sleep 0.05; done; read word < /dev/tty; echo got $word'"
    job = start(terminal, f"timeout 600 {SLEEPER} | {pager}")
    until(lambda: terminal.foreground == os.getpgid(job.pid))
    Path("go").touch()
    terminal.type("this\n")
    terminal.expect("got this")
    terminal.type(CTRL_C)
    until(lambda: ended(job))


@pytest.mark.parametrize("number", [signal.SIGCONT, signal.SIGKILL])
def test_a_job_that_is_stopped_and_then_signalled_by_its_own_pid(spawn, number):
    code = "import os; print(os.getpid(), flush=True); os.kill(os.getpid(), 19); exit(4)"
    run = spawn([TRIMTAB, "run", *python(code)], stdout=subprocess.PIPE)
    pid = int(run.stdout.readline())
    until(lambda: stopped(run))
    os.kill(pid, number)
    assert run.wait(60) == (4 if number == signal.SIGCONT else -number)


def test_sigstop_to_the_group_reaches_a_job_with_its_own(spawn):
    run = spawn(
        [TRIMTAB, "run", "timeout", "600", "sh", "-c", "echo $$; exec sleep 600"], stdout=subprocess.PIPE
    )
    job = psutil.Process(int(run.stdout.readline()))
    until(lambda: len([p for p in run.children(recursive=True) if "relay" in p.name()]) == 2)
    os.killpg(run.pid, signal.SIGSTOP)
    until(lambda: stopped(job))
    os.killpg(run.pid, signal.SIGCONT)
    until(lambda: not stopped(job))
    os.killpg(run.pid, signal.SIGTERM)
    assert run.wait(60) in (143, -signal.SIGTERM)
