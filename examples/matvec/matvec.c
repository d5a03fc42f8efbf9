/* Products of a dense matrix and a vector, by rows or by columns: ./matvec rows|columns SIZE
 * Every size does the same number of operations, and whole numbers keep the answer exact in any order. */
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    if (argc != 3) return fputs("usage: matvec rows|columns SIZE\n", stderr), 2;
    long n = atol(argv[2]), rounds = 300000000 / (n * n) + 1;
    double *a = malloc(n * n * sizeof *a), *x = malloc(n * sizeof *x), *y = calloc(n, sizeof *y), sum = 0;
    for (long i = 0; i < n * n; i++) a[i] = i % 7;
    for (long i = 0; i < n; i++) x[i] = i % 3;
    double began = omp_get_wtime();
    for (long round = 0; round < rounds; round++) {
        if (argv[1][0] == 'r') { /* a dot product for each row */
#pragma omp parallel for
            for (long i = 0; i < n; i++) {
                double dot = 0;
                for (long j = 0; j < n; j++) dot += a[i * n + j] * x[j];
                y[i] += dot;
            }
        } else { /* each column in turn, which strides through memory */
#pragma omp parallel
            for (long j = 0; j < n; j++)
#pragma omp for schedule(static) nowait
                for (long i = 0; i < n; i++) y[i] += a[i * n + j] * x[j];
        }
    }
    double seconds = omp_get_wtime() - began;
    for (long i = 0; i < n; i++) sum += y[i];
    printf("sum %.0f\nGFLOP/s %.4f\n", sum, 2e-9 * n * n * rounds / seconds);
}
