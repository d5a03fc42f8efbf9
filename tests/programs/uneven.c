/* Each rank works for its argument, in milliseconds, and then waits for the others. For about 7 s. */
#include <mpi.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    int rank, late = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (double began = MPI_Wtime(); !late;) {
        for (double until = MPI_Wtime() + atof(argv[1 + rank]) / 1000; MPI_Wtime() < until;)
            ;
        late = MPI_Wtime() - began > 7;
        MPI_Allreduce(MPI_IN_PLACE, &late, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
    }
    return MPI_Finalize();
}
