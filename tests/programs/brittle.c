/* Two ways to be silently wrong in a smaller team: ./brittle cached|threadprivate SECONDS [FILE]
 * It also ends once FILE exists. */
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static long mine;
#pragma omp threadprivate(mine)

int main(int argc, char **argv) {
    long threads = omp_get_max_threads(), wrong = 0;
    double until = omp_get_wtime() + atof(argv[2]);
    for (long round = 1; omp_get_wtime() < until && (argc < 4 || access(argv[3], F_OK)); round++) {
        long sum = 0;
        if (argv[1][0] == 'c') {
#pragma omp parallel reduction(+ : sum)
            for (long i = omp_get_thread_num(); i < 6000; i += threads)
                sum += i % 3;
            wrong += sum != 6000;
        } else {
#pragma omp parallel reduction(+ : sum)
            sum += ++mine;
            wrong += sum != threads * round;
        }
    }
    puts(wrong ? "wrong" : "right");
}
