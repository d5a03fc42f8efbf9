/* Measures one thing, on OMP_NUM_THREADS threads, and prints it.
 *     machine load|copy|triad BYTES   bytes a second, on arrays of that many bytes in all
 *     machine latency BYTES           seconds for a load that depends on the last
 *     machine flops|clock|region 0    operations a second; hertz; seconds for an empty parallel region */
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#if defined __AVX512F__
#define WIDTH 64
#elif defined __AVX__
#define WIDTH 32
#else
#define WIDTH 16
#endif
typedef double vector __attribute__((vector_size(WIDTH)));
#define CHAINS 12 /* enough to hide the latency of two multiply-add units */
#define TRIES 5
#define LEAST_SECONDS 0.03
#define EACH(count) _Pragma("GCC unroll 16") for (int k = 0; k < count; k++)

static const char *kind;
static long count; /* of vectors in each of a thread's arrays */
static _Thread_local vector *a, *b, *c;
static volatile double sink, half = 0.5;

static int is(const char *name) { return !strcmp(kind, name); }

/* Gives how much one thread did. */
static double work(long rounds) {
    vector *restrict x = a, *restrict y = b, *restrict z = c, sums[CHAINS] = {0}, s = (vector){0} + half;
    long n = count;
    if (is("flops")) {
        EACH(CHAINS) sums[k] += half * k;
        for (long i = 0; i < rounds; i++) EACH(CHAINS) sums[k] = sums[k] * s + s;
        EACH(CHAINS) sink += sums[k][0];
        return 2.0 * CHAINS * WIDTH / 8 * rounds;
    }
    if (is("clock")) { /* an addition that waits for the last takes one cycle */
        long sum = 0, step = rounds;
        for (long i = 0; i < rounds; i++) EACH(16) {
            sum += step;
            __asm__ volatile("" : "+r"(sum), "+r"(step));
        }
        return 16.0 * rounds;
    }
    if (is("latency")) {
        static void **at;
        void **p = at ? at : (void **)x;
        for (long i = 0; i < rounds; i++) p = *p;
        at = p;
        return rounds;
    }
    int arrays = is("load") ? 1 : is("copy") ? 2 : 3;
    for (long round = 0; round < rounds; round++) {
        if (arrays == 1)
            for (long i = 0; i < n; i += 8) EACH(8) (void)*(volatile vector *)&x[i + k];
        else if (arrays == 2) /* volatile, or it would become memcpy */
            for (long i = 0; i < n; i += 8) EACH(8) *(volatile vector *)&x[i + k] = y[i + k];
        else
            for (long i = 0; i < n; i += 8) EACH(8) x[i + k] = y[i + k] + s * z[i + k];
        __asm__ volatile("" ::: "memory");
    }
    return (double)rounds * n * WIDTH * arrays;
}

static double timed(long rounds, double *done) {
    double began = omp_get_wtime(), total = 0;
    if (is("region"))
        for (; total < rounds; total++) {
#pragma omp parallel
            __asm__ volatile("");
        }
    else
#pragma omp parallel reduction(+ : total)
        total += work(rounds);
    *done = total;
    return omp_get_wtime() - began;
}

/* One cycle through all the lines, in a random order (Sattolo's algorithm). */
static void chain(void **words, long lines) {
    for (long i = 0; i < lines; i++) words[8 * i] = &words[8 * i];
    for (long i = lines - 1; i > 0; i--) {
        long j = random() % i;
        void *spare = words[8 * i];
        words[8 * i] = words[8 * j], words[8 * j] = spare;
    }
}

static int rising(const void *x, const void *y) { return (*(double *)x > *(double *)y) - (*(double *)x < *(double *)y); }

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    kind = argv[1];
    int arrays = is("triad") ? 3 : is("copy") ? 2 : 1;
    count = atol(argv[2]) / omp_get_max_threads() / arrays / WIDTH / 8 * 8;
#pragma omp parallel
    { /* Each thread touches its own first, so that they lie on its NUMA node. */
        long stride = count + 1088 / WIDTH * 2;
        if (!(a = aligned_alloc(4096, (arrays * stride * WIDTH / 4096 + 1) * 4096))) fputs("out of memory\n", stderr), exit(1);
        for (long i = 0; i < arrays * stride; i++) a[i] = (vector){0} + 1;
        b = a + stride * (arrays > 1), c = b + stride * (arrays > 2);
    }
    if (is("latency")) chain((void **)a, count * WIDTH / 64);
    double done, rates[TRIES];
    long rounds = 1;
    while (timed(rounds, &done) < LEAST_SECONDS / 2) rounds *= 2;
    for (int i = 0; i < TRIES; i++) {
        double seconds = timed(rounds, &done);
        rates[i] = done / seconds;
    }
    qsort(rates, TRIES, sizeof *rates, rising);
    printf("%.6g\n", is("latency") || is("region") ? 1 / rates[TRIES / 2] : rates[TRIES / 2]);
}
