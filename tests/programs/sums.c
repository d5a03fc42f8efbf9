/* Parallel regions of a few milliseconds. The first argument is how many.
 * Each step of a chain waits for the last, so two threads gain even where they share a core. */
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    unsigned long steps = argc > 1 ? atol(argv[1]) : 1, total = 0;
    for (unsigned long step = 0; step < steps; step++) {
#pragma omp parallel for reduction(+ : total)
        for (unsigned long chain = 0; chain < 64; chain++) {
            unsigned long state = chain + step;
            for (int i = 0; i < 60000; i++)
                state = state * 6364136223846793005UL + 1;
            total += state;
        }
    }
    printf("%lu\n", total);
}
