/* Multiplies matrices until the file "stop" exists, with a pause of argv[2] microseconds after each, through the
 * BLAS library argv[1]. It exits with 1 if a product is wrong. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define SIZE 256

static double left[SIZE * SIZE], product[SIZE * SIZE];

int main(int argc, char **argv) {
    void *library = dlopen(argv[1], RTLD_LAZY);
    void (*multiply)() = dlsym(library, "dgemm_");
    long size = SIZE; /* right for integers of either width */
    double one = 1, zero = 0;
    if (!multiply)
        multiply = dlsym(library, "scipy_dgemm_64_");
    for (int i = 0; i < SIZE * SIZE; i++)
        left[i] = 1;
    while (argc > 2 && access("stop", F_OK)) {
        multiply("N", "N", &size, &size, &size, &one, left, &size, left, &size, &zero, product, &size);
        for (int i = 0; i < SIZE * SIZE; i++)
            if (product[i] != SIZE)
                return 1;
        usleep(atoi(argv[2]));
    }
    puts("done");
}
