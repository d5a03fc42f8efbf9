/* Prints a digest of the results, the errno and the data of many calls. It waits for a line once `data` is in use. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

static char data[8192];
static unsigned long digest;
static int file, shared, alarms;

static void note(long result) {
    digest = (digest * 31 + (unsigned long)result) * 31 + (unsigned long)errno * 7 + (unsigned char)data[3];
}
#define TRY(CALL) (errno = EDOM, note((long)(CALL)))
#define SAY(NAME) (printf("%s %lx\n", NAME, digest), fflush(stdout))

static void on_alarm(int number) {
    int saved = errno;
    char piece[16];
    alarms += pread(file, piece, sizeof piece, 0) == sizeof piece;
    errno = saved;
}

static void *hammer(void *unused) {
    char piece[10];
    for (long i = 0; i < 20000; i++)
        if (pread(shared, piece, sizeof piece, i % 50 * 8192) != sizeof piece)
            abort();
    return unused;
}

static void *stuck(void *pipe_end) { return (void *)read(*(int *)pipe_end, data, 1); }

int main(void) {
    int ends[2];
    file = open("data", O_RDWR);
    for (int i = 0; i < 20; i++)
        TRY(read(file, data, 100));
    SAY("ready");
    TRY(getchar());

    struct iovec parts[] = {{data, 10}, {data + 10, 20}};
    for (long i = 0; i < 3000; i++) {
        TRY(pread(file, data, 512, i % 100 * 16384));
        TRY(i % 500 ? 0 : lseek(file, 0, SEEK_CUR));
    }
    TRY(readv(file, parts, 2)), TRY(preadv(file, parts, 2, 77)), TRY(preadv2(file, parts, 2, -1, 0));
    TRY(pread(file, data, 1, -1)), TRY(pread(file, data, 9, 1L << 50)), TRY(read(-1, data, 1)), TRY(read(999, data, 1));
    TRY(lseek(file, -1, SEEK_SET)), TRY(write(file, data, 0)), TRY(fsync(file)), TRY(fsync(999)), TRY(close(999));
    TRY(read(open(".", O_RDONLY), data, 1)), TRY(posix_fadvise(999, 0, 0, POSIX_FADV_RANDOM));
    SAY("calls");

    int twin = dup(file), high = dup2(file, file + 4096);
    for (int i = 0; i < 900; i++)
        TRY(read(i % 3 == 0 ? file : i % 3 == 1 ? twin : high, data, 7));
    TRY(lseek(twin, 0, SEEK_CUR)), TRY(dup2(file, file)), TRY(dup3(file, file, 0)), TRY(close(high));
    SAY("dup");

    for (int kind = 0; kind < 2; kind++) {
        TRY(kind ? socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) : pipe2(ends, O_NONBLOCK));
        TRY(dup2(ends[0], twin));
        for (int i = 0; i < 1000; i++)
            TRY(write(ends[1], data, 9)), TRY(read(twin, data, 99)), TRY(read(twin, data, 99));
        TRY(lseek(twin, 0, SEEK_CUR)), TRY(pread(twin, data, 1, 0)), TRY(close(ends[1])), TRY(read(twin, data, 1));
    }
    SAY("pipes and sockets");

    if (!fork()) {
        for (int i = 0; i < 50; i++)
            TRY(read(file, data, 11));
        SAY("child");
        _exit(0);
    }
    wait(NULL);
    TRY(read(file, data, 11)), TRY(lseek(file, 0, SEEK_CUR));
    SAY("fork");

    FILE *stream = fopen("text", "w+");
    for (int i = 0; i < 1000; i++)
        TRY(fprintf(stream, "%8d %.1f\n", i, 0.5)), TRY(fputs("abcdef\n", stream)), TRY(fwrite("xyz\n", 2, 2, stream));
    TRY(fflush(stream)), TRY(fflush(NULL)), rewind(stream);
    char *line = NULL;
    size_t room = 0;
    for (int i = 0; i < 1001; i++)
        TRY(!fgets(data, 99, stream)), TRY(getline(&line, &room, stream)), TRY(fread(data, 1, 4, stream));
    TRY(fseek(stream, -5, SEEK_END)), TRY(ftell(stream)), TRY(fseek(stream, -1, SEEK_SET)), TRY(fclose(stream));
    stream = open_memstream(&line, &room);
    TRY(fprintf(stream, "%m")), TRY(fclose(stream)), TRY(room);
    stream = fmemopen(data, 10, "r");
    TRY(fread(data + 99, 1, 20, stream)), TRY(fwrite(data, 1, 1, stream)), TRY(fclose(stream));
    SAY("stdio");

    pthread_t threads[4];
    void *result;
    shared = open("shared", O_RDONLY);
    for (int i = 0; i < 10; i++) /* so that it has its place before the threads start */
        TRY(read(shared, data, 10));
    for (int i = 0; i < 4; i++)
        pthread_create(&threads[i], NULL, hammer, NULL);
    for (int i = 0; i < 4; i++)
        pthread_join(threads[i], NULL);
    TRY(pipe(ends));
    pthread_create(threads, NULL, stuck, ends);
    pthread_cancel(threads[0]), pthread_join(threads[0], &result), TRY(result == PTHREAD_CANCELED);
    SAY("threads");

    sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_alarm}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 200}, {0, 200}}, NULL);
    for (long i = 0; i < 50000; i++)
        TRY(pread(file, data, 64, i % 100 * 16384));
    TRY(read(ends[0], data, 1));
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
    TRY(alarms > 0);
    SAY("signals");
}
