import os
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import MPIRUN, build, need, python, trimtab, trimtab_json

from trimtab.daemon.agent.files.accounts import accounts_of
from trimtab.probe import page as layout
from trimtab.sensors.probed import Probed


def accounts(*pages):
    found = {}
    for page in pages:
        probed = Probed(os.getpid(), page, 0)
        probed.read(0)
        found |= {Path(file.path).name: file for file in accounts_of(probed)}
    return found


@pytest.mark.parametrize("flags", [(), ("-D_FORTIFY_SOURCE=2", "-D_FILE_OFFSET_BITS=64")])
def test_results_and_errno_are_unchanged_under_every_hint(bench, flags):
    for name in ("data", "shared"):
        Path(name).write_bytes(random.Random(0).randbytes(2**21))
    program = build("file_calls.c", "-pthread", "-w", *flags)
    alone = subprocess.run([program], input="\n", capture_output=True, text=True, check=True).stdout
    # AddressSanitizer trips over its own signal stack in a thread that was cancelled.
    process, page = bench.start(
        program, ASAN_OPTIONS=bench.environment["ASAN_OPTIONS"] + ":use_sigaltstack=0"
    )
    ready = process.stdout.readline()
    page.lease(100)
    for name in ("prefetch", "no_readahead", "drop_behind"):
        page.hint(0, name, 8)
    process.stdin.write("\n")
    process.stdin.flush()
    assert (ready + process.stdout.read(), process.wait(), alone.count("\n")) == (alone, 0, 9)
    assert page.files["unprefetched"][0] > 0

    files = accounts(page)
    assert set(files) - {""} == {"data", "shared", "text"}
    text, shared = files["text"].layers["stdio"], files["shared"].layers["system"]
    assert (text.writes, text.written_bytes, text.reads, text.read_bytes) == (3000, 24000, 3003, 24000)
    assert list(files["text"].reading | files["text"].writing) == ["sequential"]
    assert 5 <= files["text"].kernel_writes <= 8
    assert shared.reads == pytest.approx(80010, abs=1)  # one may be lost as a second thread first joins in
    assert accounts(*bench.pages())["data"].layers["system"].read_bytes == 550, "the child has its own page"


def test_duplicates_of_a_descriptor_read_as_one_stream(bench):
    Path("data").write_bytes(bytes(2**20))
    code = (
        "import os; f = os.open('data', 0); g = os.dup(f); [os.read((f, g)[i % 2], 100) for i in range(999)]"
    )
    bench.run(sys.executable, "-S", "-c", code)
    assert list(accounts(*bench.pages())["data"].reading) == ["sequential"]


def test_the_kept_windows_span_the_whole_run(bench):
    Path("data").write_bytes(bytes(2**20))
    code = "import os; f = os.open('data', 0); [os.pread(f, 8, 8 * i) for i in range(64 * 100)]"
    bench.run(sys.executable, "-S", "-c", code)
    probed = Probed(os.getpid(), bench.pages()[0], 0)
    probed.read(0)
    windows = probed.accesses.history(0)["offset"]
    assert (windows[:, 0] // (8 * 64)).tolist() == [15, 31, 47, 63, 79, 95, 99]
    assert (np.diff(windows) == 8).all()


def test_small_files_make_no_page_and_many_are_bounded(bench):
    bench.run("sh", "-c", "echo a > a; cat a a > b")
    assert bench.pages() == []
    code = """
import os
for name, calls in [*((f"f{i}", 9) for i in range(200)), *((f"g{i}", 1100) for i in range(130))]:
    with open(name, "wb", 0) as file:
        for _ in range(calls): file.write(b"x")
"""
    bench.run(sys.executable, "-S", "-c", code)
    files = accounts(*bench.pages())
    assert len(files) == layout.FILES + 1
    assert "g0" in files, "the lesser files leave room for busier ones"
    assert sum(file.layers["system"].written_bytes for file in files.values()) == 200 * 9 + 130 * 1100


SANDBOX = """
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>
int main(int count, char **words) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_statx, 1, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_socket, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
    char byte;
    if (count > 1 && (read(open(words[0], O_RDONLY), &byte, 1) != 1 ||
                      prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
                      prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){5, rules})))
        return 1;
    for (int i = 0, file = open(words[0], O_RDONLY); i < 2000; i++)
        if (read(file, &byte, 1) != 1)
            return 2;
    return count > 1 ? execl(words[0], words[0], NULL) : write(1, "lived", 5) != 5;
}
"""


def test_a_sandboxed_program_and_its_children_are_left_alone(bench):
    assert (bench.run(build(SANDBOX), "confine"), bench.pages()) == ("lived", [])


MPI_IO = """
#include <mpi.h>
int main(void) {
    static double data[512];
    int rank;
    MPI_File file;
    MPI_Init(0, 0);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (!MPI_File_open(MPI_COMM_WORLD, "no/such", MPI_MODE_RDONLY, MPI_INFO_NULL, &file))
        return 1;
    MPI_File_open(MPI_COMM_WORLD, "out", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file);
    for (long i = 0; i < 100; i++)
        MPI_File_write_at(file, (2 * i + rank) * sizeof data, data, 512, MPI_DOUBLE, MPI_STATUS_IGNORE);
    MPI_File_read_at_all(file, rank * sizeof data, data, 512, MPI_DOUBLE, MPI_STATUS_IGNORE);
    MPI_File_close(&file);
    return MPI_Finalize();
}
"""


@pytest.mark.parametrize("library", ["openmpi", "mpich"])
def test_mpi_io_is_counted_at_both_layers_and_its_volume_once(library):
    need(f"mpirun.{library}")
    launcher = ["mpirun.openmpi", *MPIRUN[1:]] if library == "openmpi" else ["mpirun.mpich"]
    trimtab("run", "--observe", "--", *launcher, "-np", 2, build(MPI_IO, compiler=f"mpicc.{library}"))
    (file,) = (file for file in trimtab_json("report", "last")["files"] if file["path"].endswith("/out"))
    mpi, system = file["layers"]["mpi"], file["layers"]["system"]
    assert (mpi["writes"], mpi["written_bytes"], mpi["read_bytes"]) == (200, 819200, 8192)
    assert (file["written_bytes"], file["processes"], file["pattern"]) == (819200, 2, "strided")
    # Each is estimated from its own sample of the calls, so either may be the larger.
    assert min(mpi["write_seconds"], system["write_seconds"]) > 0


STREAM = """
import os, sys
file = os.open("data", 0)
os.read(file, 2**20)
sys.stdin.readline()
while os.read(file, 2**20): pass
"""


@pytest.mark.parametrize("leased", [True, False])
def test_streamed_data_leaves_the_cache_only_under_a_lease(bench, leased):
    need("fincore")
    subprocess.run("head -c 48M /dev/zero > data; sync data", shell=True, check=True)
    process, page = bench.start(*python(STREAM))
    page.lease(100 * leased)
    page.hint(0, "drop_behind", 1)
    process.communicate("\n")
    cached = int(subprocess.check_output(["fincore", "-bno", "RES", "data"]))
    assert (cached <= 2**24, int(page.files["drops"][0])) == (leased, 4 * leased)
