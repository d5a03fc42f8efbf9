/* Many short parallel regions. The first argument is how many. */
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    long steps = argc > 1 ? atol(argv[1]) : 1, total = 0;
    for (long step = 0; step < steps; step++) {
#pragma omp parallel for reduction(+ : total)
        for (long i = 1; i < 100000; i++)
            total += (long)(1e6 / (double)(i + step));
    }
    printf("%ld\n", total);
}
