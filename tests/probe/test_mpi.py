from pathlib import Path

import pytest
from support import MPIRUN, build, need, trimtab, trimtab_json

LAUNCHERS = {"openmpi": ["mpirun.openmpi", *MPIRUN[1:], "-np", "2"], "mpich": ["mpiexec.mpich", "-n", "2"]}


def calls(rank):
    regions = trimtab_json("report", "last")["regions"]
    return {region["name"]: region for region in regions if region["task"].startswith(f"rank{rank}:")}


@pytest.mark.parametrize("flavour", LAUNCHERS)
@pytest.mark.alone
def test_calls_bytes_and_waiting(flavour):
    need(LAUNCHERS[flavour][0])
    program = build("messages.c", compiler=f"mpicc.{flavour}")
    stay = ["sh", "-c", f"sleep 1; exec {program}"]  # until the agent is up to name the ranks
    assert trimtab("run", "--", *LAUNCHERS[flavour], *stay).stdout == "1024 1 6\n"
    assert {name: (region["count"], region["bytes"]) for name, region in calls(0).items()} == {
        "MPI_Send": (10, 8000), "MPI_Allreduce": (10, 80), "MPI_Allgather": (1, 4), "MPI_Gather": (1, 0),
        "MPI_Sendrecv": (1, 4),
    }  # fmt: skip
    assert calls(1)["MPI_Recv"]["total_seconds"] > 0.2 > calls(0)["MPI_Send"]["total_seconds"]


@pytest.mark.parametrize("flavour", LAUNCHERS)
def test_fortran_calls_are_counted_once(flavour):
    Path("sum.f90").write_text("""
use mpi
integer :: error, total
call mpi_init(error)
call mpi_allreduce(21, total, 1, mpi_integer, mpi_sum, mpi_comm_world, error)
print '(i0)', total
call mpi_finalize(error)
end
""")
    program = build(Path("sum.f90").absolute(), compiler=f"mpif90.{flavour}")
    assert trimtab("run", "--", *LAUNCHERS[flavour], program).stdout == "42\n42\n"
    regions = trimtab_json("report", "last")["regions"]
    assert [(region["name"], region["count"]) for region in regions] == [("mpi_allreduce_", 1)] * 2


def test_under_the_sanitizers(bench):
    program = build("messages.c", compiler="mpicc.openmpi")
    inside = ["env", f"LD_PRELOAD={bench.environment['LD_PRELOAD']}", program]
    assert bench.run(*LAUNCHERS["openmpi"], *inside, LD_PRELOAD="") == "1024 1 6\n"
    assert [page.header().mpi_collectives for page in bench.pages()] == [12, 12]


def test_calls_with_large_counts(plain):
    source = """
#include <mpi.h>
int main(void) {
    static double data[100];
    MPI_Init(0, 0);
    MPI_Allreduce_c(MPI_IN_PLACE, data, 100, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    MPI_Bcast_c(data, 10, MPI_DOUBLE, 0, MPI_COMM_WORLD);
    return MPI_Finalize();
}
"""
    plain.run(*LAUNCHERS["mpich"], build(source, compiler="mpicc.mpich"))
    assert [(page.header().mpi_collectives, page.header().mpi_bytes) for page in plain.pages()] == [
        (2, 880)
    ] * 2


def test_a_serial_programs_stubs_are_passed_through(bench):
    stubs = build(
        "int MPI_Barrier(int communicator) { return communicator + 1; }\n",
        "-shared",
        "-fPIC",
        name="stubs.so",
    )
    bench.run(build("int MPI_Barrier(int);\nint main(void) { return MPI_Barrier(41) != 42; }", stubs))
    assert bench.pages() == []
