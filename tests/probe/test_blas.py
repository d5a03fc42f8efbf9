import os
import subprocess
import sys
import time
from pathlib import Path

import numpy
import pytest
from support import EXAMPLES, actions, build, need_two_cpus, python, trimtab, until

from trimtab.probe.page import Library

pytestmark = pytest.mark.sharing
# It multiplies until a line comes, and answers with what the line gives.
OBEDIENT = """
import numpy, os, select, sys, threadpoolctl
controller, matrix = threadpoolctl.ThreadpoolController(), numpy.ones((150, 150))
size = lambda: controller.lib_controllers[0].num_threads
def size_in_child():
    return os.waitstatus_to_exitcode(os.wait()[1]) if os.fork() else os._exit(size())
while True:
    assert (matrix @ matrix)[0, 0] == 150
    if select.select([0], [], [], 0.002)[0]:
        print(eval(input()), flush=True)
"""


class Program:
    """A Python program whose pool of two the probe has limited to one."""

    def __init__(self, bench, **settings):
        need_two_cpus()
        self.process, self.page = bench.start(*python(OBEDIENT), **settings)
        assert self.size() == 2
        self.page.lease(60)
        self.limit(1)

    def limit(self, threads):
        self.page.command("blas_threads", threads)
        until(lambda: self.page.header().limited == (Library.OPENBLAS if threads else 0))

    def ask(self, expression):
        print(expression, file=self.process.stdin, flush=True)
        return self.process.stdout.readline().strip()

    def size(self):
        return int(self.ask("size()"))


def test_the_limit_ends_with_its_lease_and_is_not_inherited(bench):
    program = Program(bench)
    assert (program.size(), program.page.header().blas_asked) == (1, 2)
    assert program.ask("size_in_child()") == "2"
    until(lambda: program.size() == 1)
    program.page.lease(0)
    until(lambda: program.size() == 2)


def test_a_limit_that_the_program_saved_and_restored_is_undone_after_its_own(plain):
    program = Program(plain)
    program.ask("(block := threadpoolctl.threadpool_limits(1))")
    program.limit(0)
    program.ask("threadpoolctl.threadpool_limits(1).restore_original_limits()")
    time.sleep(1.2)
    assert program.ask("threadpoolctl.threadpool_info()[0]['num_threads']") == "1"
    program.ask("block.restore_original_limits()")
    until(lambda: program.size() == 2)


def test_the_same_through_functions_that_were_looked_up_long_before(plain):
    program = Program(plain)
    program.ask("(block := controller.limit(limits=1))")
    program.limit(0)
    program.ask("block.restore_original_limits()")
    until(lambda: program.size() == 2)


def test_a_linked_programs_own_limit_is_never_overridden(plain, library):
    need_two_cpus()
    blas = library("debian-openblas/usr/lib/*/openblas-pthread/libopenblas.so.0")
    source = """
#include <stdio.h>
int openblas_get_num_threads(void);
void openblas_set_num_threads(int);
int main(void) {
    getchar(), openblas_set_num_threads(1), puts("set"), fflush(stdout);
    return getchar(), openblas_get_num_threads();
}
"""
    program = build(source, blas, f"-Wl,-rpath={blas.parent}", "-Wl,-z,now")
    process, page = plain.start(program, TRIMTAB_LIMITS_POOLS="0")
    page.lease(60)
    page.command("blas_threads", 1)
    until(lambda: page.header().limited)
    print(file=process.stdin, flush=True)
    assert process.stdout.readline() == "set\n"
    page.lease(0)
    until(lambda: not page.header().limited)
    process.communicate("\n")
    assert process.returncode == 1


@pytest.mark.parametrize(
    ("kind", "path"),
    [
        (Library.OPENBLAS, "debian-openblas/usr/lib/*/openblas-pthread/libopenblas.so.0"),
        (Library.MKL, "mkl/lib/libmkl_rt.so"),
        (Library.BLIS, "oblas/lib/libblis.so"),
        (Library.BLIS, "debian-openblas/usr/lib/*/blis-pthread/libblis.so.4"),
    ],
    ids=["OpenBLAS", "MKL", "BLIS 2", "BLIS 0.9"],
)
def test_a_c_programs_library_is_limited_and_freed(plain, library, kind, path):
    need_two_cpus()
    settings = {"BLIS_NUM_THREADS": "2", "MKL_NUM_THREADS": "2", "MKL_DYNAMIC": "false", "KMP_BLOCKTIME": "1"}
    process, page = plain.start(build("products.c"), library(path), 0, **settings)

    def workers_share():
        def seconds():
            leader = int(Path(f"/proc/{process.pid}/schedstat").read_text().split()[0]) / 1e9
            return numpy.array([leader, time.clock_gettime((~process.pid << 3) | 2)])

        before = seconds()
        time.sleep(0.15)
        leader, whole = seconds() - before
        return 1 - leader / whole if whole else 0.2

    page.lease(60)
    for limit in (1, 0, 1, 0):
        page.command("blas_threads", limit)
        until(lambda limit=limit: page.header().limited == (kind if limit else 0))
        until(lambda limit=limit: workers_share() < 0.1 if limit else workers_share() > 0.3)
    assert page.header().blas_asked == 2
    Path("stop").touch()
    assert process.wait(20) == 0


@pytest.mark.alone
def test_a_pool_of_workers_in_another_environment_with_its_own_sitecustomize():
    need_two_cpus()
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "venv"], check=True)
    (packages,) = Path("venv").glob("lib/*/site-packages")
    for name in ("numpy", "numpy.libs"):  # but neither trimtab nor threadpoolctl
        (packages / name).symlink_to(Path(numpy.__file__).parent.with_name(name))
    (packages / "sitecustomize.py").write_text("print('mine', flush=True)")
    command = ["venv/bin/python", EXAMPLES / "pool.py", "100"]
    expected = subprocess.check_output(command, text=True, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"})
    done = trimtab("run", "--allow", "threads", *command)
    assert done.stdout == expected
    assert expected.startswith("mine\n")
    assert any(action["actuator"] == "blas" and action["tasks"] for action in actions())
    assert "Next time: OPENBLAS_NUM_THREADS=1" in done.stderr
    assert "rounding" in done.stderr


def test_a_job_with_no_thread_to_spare_keeps_them_all(cgroup):
    need_two_cpus()
    code = "import numpy, threading; threading.Thread(target=print, args=['ran']).start()"
    assert trimtab("run", *cgroup("pids", "pids.max", "pids.max", 3), *python(code)).stdout == "ran\n"
