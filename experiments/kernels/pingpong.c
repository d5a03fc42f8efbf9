/* Two ranks pass a message back and forth. Prints the seconds one way for 8 bytes, and the bytes a second for 4 MiB. */
#include <mpi.h>
#include <stdio.h>

static char buffer[4 << 20];

static double one_way(int rank, int bytes) {
    double best = 1e9;
    for (int try = 0, rounds = bytes > 8 ? 5 : 200; try < 10; try++) {
        double began = MPI_Wtime();
        for (int i = 0; i < 2 * rounds; i++)
            if (i % 2 == rank)
                MPI_Send(buffer, bytes, MPI_CHAR, 1 - rank, 0, MPI_COMM_WORLD);
            else
                MPI_Recv(buffer, bytes, MPI_CHAR, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        double seconds = (MPI_Wtime() - began) / (2 * rounds);
        best = seconds < best ? seconds : best;
    }
    return best;
}

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (long i = 0; i < (long)sizeof buffer; i++) buffer[i] = i;
    if (rank < 2) {
        double latency = one_way(rank, 8), seconds = one_way(rank, sizeof buffer);
        if (!rank) printf("%.6g %.6g\n", latency, sizeof buffer / seconds);
    }
    return MPI_Finalize();
}
