/* Two threads write a file each, which is then read back. It needs nothing but a C library. */
#include <pthread.h>
#include <stdio.h>

static void *work(void *name) {
    FILE *file = fopen(name, "w");
    unsigned long state = *(char *)name;
    for (long i = 0; i < 400000000; i++) {
        state = state * 6364136223846793005 + 1442695040888963407;
        if (i % 10000 == 0)
            fprintf(file, "%lx\n", state);
    }
    fclose(file);
    return NULL;
}

int main(void) {
    pthread_t other;
    pthread_create(&other, NULL, work, "a.txt");
    work("b.txt");
    pthread_join(other, NULL);
    unsigned long sum = 0, value;
    for (FILE *file = fopen("a.txt", "r"); fscanf(file, "%lx", &value) == 1;)
        sum += value;
    printf("%lx\n", sum);
}
