/* A set-up on one thread, and then a parallel loop. Usage: amdahl SERIAL_SECONDS PARALLEL_SECONDS [locked] */
#include <math.h>
#include <omp.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

static pthread_mutex_t table = PTHREAD_MUTEX_INITIALIZER;

__attribute__((noinline)) static double build_mesh(double seconds) {
    double sum = 0;
    for (double end = omp_get_wtime() + seconds; omp_get_wtime() < end;)
        for (int i = 1; i < 20000; i++)
            sum += sin(i + sum);
    return sum;
}

int main(int count, char **words) {
    double sum = build_mesh(atof(words[1])), end = omp_get_wtime() + atof(words[2]);
#pragma omp parallel reduction(+ : sum)
    while (omp_get_wtime() < end) {
        if (count > 3)
            pthread_mutex_lock(&table);
        for (int i = 1; i < 200000; i++)
            sum += sqrt(i + sum * 1e-9);
        if (count > 3)
            pthread_mutex_unlock(&table);
        for (volatile int i = 0; i < 50000; i++)
            ;
    }
    return printf("%d\n", sum > 0) < 0;
}
