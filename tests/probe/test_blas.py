import os
import subprocess
import sys
import time
from pathlib import Path

import numpy
import pytest
from support import EXAMPLES, actions, need_two_cpus, python, trimtab, until

from trimtab.probe.page import State

# It keeps its pool's size in the file "size".
MULTIPLY = """
import numpy, os, sys, threading, threadpoolctl
(pool,) = threadpoolctl.ThreadpoolController().lib_controllers
matrix, file = numpy.ones((150, 150)), os.open("size", os.O_WRONLY | os.O_CREAT)
def work():
    while not os.path.exists("stop"):
        assert (matrix @ matrix)[0, 0] == 150
        os.pwrite(file, b"%d" % pool.num_threads, 0)
        if os.path.exists("fork"):
            os.remove("fork")
            if os.fork() == 0:
                print(pool.num_threads, flush=True)
                os._exit(0)
if len(sys.argv) > 1:
    threading.Thread(target=work).start()
work()
"""


def size():
    return Path("size").read_text() if Path("size").exists() else ""


def limited(bench, *arguments):
    need_two_cpus()
    process, page = bench.start(*python(MULTIPLY, *arguments))
    until(lambda: size() == "2")
    page.lease(60)
    page.command("blas_threads", 1)
    return process, page


@pytest.mark.sharing
def test_the_limit_ends_with_its_lease_and_is_not_inherited(bench):
    process, page = limited(bench)
    until(lambda: size() == "1")
    assert (page.header().blas_state, page.header().blas_asked) == (State.ON, 2)
    Path("fork").touch()
    assert process.stdout.readline() == "2\n"
    page.lease(0)
    until(lambda: size() == "2")
    Path("stop").touch()
    assert process.wait(20) == 0


def test_nothing_changes_while_another_thread_may_be_in_a_call(bench):
    _, page = limited(bench, "threaded")
    time.sleep(1)
    assert (size(), page.header().blas_state) == ("2", State.OFF)


def test_a_pool_of_workers_in_another_environment_with_its_own_sitecustomize():
    need_two_cpus()
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "venv"], check=True)
    (packages,) = Path("venv").glob("lib/*/site-packages")
    for name in ("numpy", "numpy.libs"):  # but neither trimtab nor threadpoolctl
        (packages / name).symlink_to(Path(numpy.__file__).parent.with_name(name))
    (packages / "sitecustomize.py").write_text("print('mine', flush=True)")
    command = ["venv/bin/python", EXAMPLES / "pool.py", "100"]
    expected = subprocess.check_output(command, text=True, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"})
    done = trimtab("run", *command)
    assert done.stdout == expected
    assert expected.startswith("mine\n")
    assert (actions()[0]["actuator"], len(actions()[0]["tasks"]) > 0) == ("blas", True)
    assert "Next time: OPENBLAS_NUM_THREADS=1" in done.stderr
    assert "rounding" in done.stderr


@pytest.mark.sharing
def test_a_job_with_no_thread_to_spare_keeps_them_all(cgroup):
    need_two_cpus()
    code = "import numpy, threading; threading.Thread(target=print, args=['ran']).start()"
    assert trimtab("run", *cgroup("pids", "pids.max", "pids.max", 3), *python(code)).stdout == "ran\n"
