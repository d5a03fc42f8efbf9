"""A job inherits what trimtab was given, which does trimtab no harm. Short of room, trimtab gives way."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from support import TRIMTAB, need, python, require, trimtab, trimtab_json, until, write_tree

SIGNALS = ["grep", "-E", "^Sig(Ign|Blk)", "/proc/self/status"]
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


def ulimit(mebibytes):
    return ["sh", "-c", f'ulimit -v {1024 * mebibytes}; exec "$@"', "sh"]


def output(command, **options):
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


@pytest.mark.parametrize("prefix", [[], ulimit(100)], ids=["watched", "unwatched"])
@pytest.mark.parametrize("ignored", ["PIPE,XFSZ,CHLD,INT,QUIT,HUP,TSTP,TTOU,RTMIN", "USR1"])
def test_ignored_and_blocked_signals_stay_so(prefix, ignored):
    given = [*prefix, "env", "--default-signal", f"--ignore-signal={ignored}", "--block-signal=TERM,USR2"]
    assert output([*given, TRIMTAB, "run", *SIGNALS]).stdout == output([*given, *SIGNALS]).stdout != ""


def test_the_environment_arrives_byte_for_byte_and_pythons_variables_pass_trimtab_by():
    Path("library").mkdir()
    for name in ("numpy", "click", "sitecustomize"):
        Path(f"library/{name}.py").write_text("open('imported', 'w'); raise SystemExit(9)")
    Path("startup").write_text("touch imported")
    environment = os.environ | {
        "PYTHONHOME": "/no/such/python", "PYTHONPATH": str(Path("library").resolve()), "PYTHONVERBOSE": "1",
        "PYTHONINSPECT": "1", "BASH_ENV": "startup", "BASH_FUNC_module%%": "() { echo 'a\nb'\n}",
        "odd.name": " \\ \udcff ", "PS1": "$ ", "IFS": "=", "SHELLOPTS": "xtrace", "BIG": "x" * 100_000,
    }  # fmt: skip
    options = {"env": environment, "errors": "surrogateescape"}
    done = trimtab("run", "--no-probe", "env", "-0", **options)
    assert done.stdout == output(["env", "-0"], **options).stdout
    assert done.stderr.startswith("trimtab: run ")
    assert not Path("imported").exists()
    assert trimtab_json("report", "last")["exit_code"] == 0


def test_trimtab_keeps_a_pythonpath_on_which_it_is_installed():
    write_tree(Path(), {"prefix/trimtab/clients/cli.py": "", "trimtab-python": 'echo "$PYTHONPATH"'})
    Path("trimtab-python").chmod(0o755)
    launcher = shutil.copy(TRIMTAB, Path.cwd())
    for path, kept in (("/a:prefix", "/a:prefix\n"), ("/a", "\n")):
        assert output([launcher], env=os.environ | {"PYTHONPATH": path}).stdout == kept


def test_the_command_works_through_a_link_with_closed_descriptors():
    Path("link").symlink_to(TRIMTAB)
    listing = "sh -c 'ls /proc/$$/fd/0 /proc/$$/fd/2 /proc/$$/fd/7; exit 3' <&- 2>&- 7</dev/null"
    done = output(["sh", "-c", f"./link run {listing}"])
    assert ([line[-1] for line in done.stdout.split()], done.returncode) == (["7"], 3)
    assert trimtab_json("report", "last")["exit_code"] == 3


@pytest.mark.parametrize("mebibytes", [60, 200, 520])
def test_under_a_limit_on_address_space_the_status_comes_back(mebibytes):
    done = output([*ulimit(mebibytes), TRIMTAB, "run", "sh", "-c", "sleep 0.5; echo ran; exit 3"])
    assert (done.stdout, done.returncode) == ("ran\n", 3)
    assert ("unwatched" if mebibytes < 512 else "trimtab: run ") in done.stderr


def test_a_small_memory_cgroup_is_left_to_the_job(cgroup):
    limited = cgroup("memory", "memory.limit_in_bytes", "memory.max", 64 * 2**20)
    done = output([*limited, TRIMTAB, "run", *python("data = b'x' * 48 * 2**20; exit(3)")])
    assert (done.returncode, done.stderr.count("\n"), "allows 64 MiB" in done.stderr) == (3, 1, True)


def test_when_memory_runs_out_trimtab_dies_before_the_job(cgroup, spawn):
    require(psutil.swap_memory().total == 0, "a machine with no swap")
    limited = cgroup("memory", "memory.limit_in_bytes", "memory.max", 200 * 2**20)
    code = "input(); data = b'x' * 165 * 2**20; print(len(data) >> 20); exit(3)"
    run = spawn([*limited, TRIMTAB, "run", *python(code)], **PIPES)
    until(lambda: trimtab_json("jobs"), seconds=60)
    printed, said = run.communicate("\n", timeout=120)
    assert (printed, run.returncode) == ("165\n", 3)
    assert "was killed" in said
    assert trimtab_json("report", "last")["exit_code"] == 3


def part(run, name):
    (found,) = (child for child in run.children(recursive=True) if child.name() == name)
    return found


def test_a_stall_does_not_end_the_watch(spawn):
    run = spawn([TRIMTAB, "run", "cat"], **PIPES)
    until(lambda: trimtab_json("jobs"), seconds=60)
    stalled = [part(run, "trimtab-agent"), part(run, "trimtab-store")]
    for process in stalled:
        process.suspend()
    with pytest.raises(psutil.TimeoutExpired):
        run.wait(12)
    for process in stalled:
        process.resume()
    until(lambda: trimtab_json("jobs"))
    assert "stopped" not in run.communicate(timeout=60)[1]


def test_a_killed_monitor_costs_neither_the_status_nor_the_run(spawn):
    run = spawn([TRIMTAB, "run", "sh", "-c", "read line; exit 3"], **PIPES)
    until(lambda: trimtab_json("jobs"), seconds=60)
    part(run, "trimtab-monitor").send_signal(signal.SIGKILL)
    assert "It goes on" in run.stderr.readline()
    assert "its monitor was killed" in run.communicate("\n", timeout=60)[1]
    assert (run.returncode, trimtab_json("report", "last")["exit_code"]) == (3, 3)


def test_a_fault_in_run_itself_does_not_cost_the_status():
    code = """
from trimtab.clients.cli import main
from trimtab.daemon.supervisor import run
run.start_monitor = None
main()
"""
    done = output(python(code, "run", "sh", "-c", "sleep 0.2; exit 3"))
    assert (done.returncode, "cannot watch the job (TypeError" in done.stderr) == (3, True)


def test_runs_in_two_pid_namespaces_leave_each_others_sockets_alone(spawn):
    need("unshare")
    require(os.geteuid() == 0, "root, to make namespaces")
    contained = ["unshare", "--pid", "--fork", "--mount-proc", TRIMTAB, "run"]
    runtime = Path(os.environ["XDG_RUNTIME_DIR"])
    runs = [spawn([*prefix, "cat"], **PIPES) for prefix in ([TRIMTAB, "run"], contained)]
    until(lambda: len(list(runtime.rglob("*.sock"))) == 8, seconds=60)
    sockets = {path: path.stat().st_ino for path in runtime.rglob("*.sock")}
    for path in sockets:
        os.utime(path, (0, 0))
    assert output([*contained, sys.executable, "-c", ""]).stderr.startswith("trimtab: run ")
    assert {path: path.stat().st_ino for path in runtime.rglob("*.sock")} == sockets
    assert not any("stopped" in run.communicate(timeout=60)[1] for run in runs)
    assert [run["exit_code"] for run in trimtab_json("runs")] == [0, 0, 0]
