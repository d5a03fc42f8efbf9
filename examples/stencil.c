/* Heat diffusion on a square, with OpenMP and nothing of trimtab's.
 *     cc -O2 -g -fopenmp stencil.c -o stencil && ./stencil SIZE STEPS */
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    long n = argc > 1 ? atol(argv[1]) : 400, steps = argc > 2 ? atol(argv[2]) : 50000;
    double *old = calloc(n * n, sizeof *old), *new = calloc(n * n, sizeof *new), sum = 0;
    for (long i = 0; i < n * n; i++)
        old[i] = new[i] = 1 + i % 7;
    for (long step = 0; step < steps; step++) {
#pragma omp parallel for
        for (long i = 1; i < n - 1; i++)
            for (long j = 1; j < n - 1; j++)
                new[i * n + j] = (old[i * n + j - 1] + old[i * n + j + 1] + old[i * n + j - n] + old[i * n + j + n]) / 4;
        double *spare = old;
        old = new, new = spare;
    }
    for (long i = 0; i < n * n; i++)
        sum += old[i];
    printf("heat %.17g\n", sum);
    free(old), free(new);
}
