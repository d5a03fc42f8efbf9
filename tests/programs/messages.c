#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int rank, all[2];
    double data[100] = {1}, sum = 1;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int i = 0; i < 10; i++) {
        if (rank == 0)
            usleep(30000), MPI_Send(data, 100, MPI_DOUBLE, 1, 0, MPI_COMM_WORLD);
        else
            MPI_Recv(data, 100, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    }
    all[rank] = rank + 5;
    /* The types that these ignore are null. */
    MPI_Allgather(MPI_IN_PLACE, 7, MPI_DATATYPE_NULL, all, 1, MPI_INT, MPI_COMM_WORLD);
    MPI_Gather(rank ? all + 1 : MPI_IN_PLACE, 1, rank ? MPI_INT : MPI_DATATYPE_NULL, all, 1, MPI_INT, 0, MPI_COMM_WORLD);
    MPI_Sendrecv(&rank, 1, MPI_INT, 1 - rank, 0, all, 1, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (rank == 0)
        printf("%g %d %d\n", sum, all[0], all[1]);
    MPI_Finalize();
}
