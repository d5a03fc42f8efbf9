/* Trimtab tunes this transpose's block size while it runs.
 *     cc -O2 -I"$(python -c 'from trimtab import probe; print(probe.get_include())')" transpose.c -o transpose
 *     trimtab run -- ./transpose */
#include <stdio.h>
#include <stdlib.h>

#include <trimtab.h>

#define N 1024
static double a[N][N], b[N][N];

int main(int argc, char **argv) {
    long rounds = argc > 1 ? atol(argv[1]) : 8000;
    for (long round = 0; round < rounds; round++) {
        long block = trimtab_knob("block", N, 2, N);
        a[round % N][0] += 1;
        trimtab_region region = trimtab_region_begin("transpose");
        for (long top = 0; top < N; top += block)
            for (long left = 0; left < N; left += block)
                for (long i = top; i < top + block && i < N; i++)
                    for (long j = left; j < left + block && j < N; j++)
                        b[j][i] = a[i][j];
        trimtab_region_end(region);
        trimtab_sensor("corner", b[0][0]);
        trimtab_progress(1);
    }
    printf("corner %g\n", b[0][0]);
}
