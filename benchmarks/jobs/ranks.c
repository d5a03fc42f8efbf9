/* Usage: ranks receive|skip|uneven|even|late SECONDS. The first two never end. */
#include <mpi.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void compute(double seconds) {
    for (double end = MPI_Wtime() + seconds; MPI_Wtime() < end;)
        for (volatile int i = 0; i < 10000; i++)
            ;
}

int main(int count, char **words) {
    int rank, value = 0;
    MPI_Init(&count, &words);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    double seconds = count > 2 ? atof(words[2]) : 0;
    if (!strcmp(words[1], "receive")) {
        if (rank == 0)
            MPI_Recv(&value, 1, MPI_INT, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Barrier(MPI_COMM_WORLD);
    } else if (!strcmp(words[1], "skip")) {
        if (rank)
            MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    } else if (!strcmp(words[1], "late")) {
        if (rank == 0)
            usleep(1e6 * seconds);
        MPI_Barrier(MPI_COMM_WORLD);
    } else {
        for (int step = 0; step < 100; step++) {
            compute(seconds / 100 / (rank && !strcmp(words[1], "uneven") ? 5 : 1));
            MPI_Barrier(MPI_COMM_WORLD);
        }
    }
    return MPI_Finalize();
}
