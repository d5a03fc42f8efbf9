/* Reads pieces of a file in a pattern, and prints a checksum and its time.
 *
 *     cc -O2 reader.c -o reader
 *     ./reader FILE sequential|strided|shuffled SEED PIECE_BYTES STRIDE_BYTES PASSES
 *
 * Before each pass it evicts the file, and no other, from the cache. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

int main(int count, char **words) {
    int file = count == 7 ? open(words[1], O_RDONLY) : -1;
    if (file < 0)
        return fputs("give a file, a pattern, a seed, a piece, a stride and the passes\n", stderr), 2;
    long piece = atol(words[4]), stride = strcmp(words[2], "sequential") ? atol(words[5]) : piece;
    long pieces = lseek(file, 0, SEEK_END) / stride, *order = malloc(pieces * sizeof *order);
    unsigned char *data = malloc(piece);
    unsigned long sum = 0;
    double seconds = 0;
    srandom(atoi(words[3]));
    for (long i = 0; i < pieces; i++) {
        long other = strcmp(words[2], "shuffled") ? i : random() % (i + 1);
        order[i] = i;
        order[i] = order[other];
        order[other] = i;
    }
    for (int pass = 0; pass < atoi(words[6]); pass++) {
        posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED);
        double begun = now();
        for (long i = 0; i < pieces; i++) {
            if (pread(file, data, piece, order[i] * stride) != piece)
                return perror(words[1]), 1;
            sum = sum * 31 + data[0] + data[piece - 1];
        }
        seconds += now() - begun;
    }
    printf("%lx\n", sum);
    fprintf(stderr, "read for %.3f s\n", seconds);
}
