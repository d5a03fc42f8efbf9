/* Runs short regions until the file "stop" exists, and keeps the latest team's size in the file "team".
 * With an argument it is one long region with barriers. */
#include <fcntl.h>
#include <omp.h>
#include <stdio.h>
#include <unistd.h>

static double cells[20000];
static int file, stop;

static void step(void) {
#pragma omp for
    for (int i = 0; i < 20000; i++)
        cells[i] = cells[i] / 2 + i;
#pragma omp single
    stop = pwrite(file, &(char){'0' + omp_get_num_threads()}, 1, 0) != 1 || !access("stop", F_OK);
}

int main(int argc, char **argv __attribute__((unused))) {
    file = open("team", O_WRONLY | O_CREAT, 0600);
    while (!stop) {
#pragma omp parallel
        do
            step();
        while (argc > 1 && !stop);
    }
    puts("done");
}
