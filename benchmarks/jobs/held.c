/* A busy thread held on each of the CPUs given. It prints where each ran last. Usage: held SECONDS MIB CPU... */
#define _GNU_SOURCE
#include <omp.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(int count, char **words) {
    size_t bytes = (size_t)atoi(words[2]) << 20;
    volatile char *data = memset(malloc(bytes + 1), 1, bytes + 1);
    double until = omp_get_wtime() + atof(words[1]);
#pragma omp parallel num_threads(count - 3)
    {
        cpu_set_t mask;
        CPU_ZERO(&mask);
        CPU_SET(atoi(words[3 + omp_get_thread_num()]), &mask);
        sched_setaffinity(0, sizeof mask, &mask);
        while (omp_get_wtime() < until)
            for (int i = 0; i < 100000; i++) data[0];
        printf("%d\n", sched_getcpu());
    }
}
