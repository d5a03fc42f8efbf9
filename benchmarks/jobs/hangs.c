/* Ways for threads to stop for ever. Usage: hangs order|fork|signal */
#include <omp.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static pthread_mutex_t accounts = PTHREAD_MUTEX_INITIALIZER, ledger = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t ready = PTHREAD_COND_INITIALIZER;

static void *audit(void *unused) {
    pthread_mutex_lock(&ledger);
    usleep(100000);
    pthread_mutex_lock(&accounts);
    return unused;
}

static void team(void) {
#pragma omp parallel num_threads(2)
    printf("thread %d\n", omp_get_thread_num());
}

int main(int count, char **words) {
    pthread_t thread;
    if (!strcmp(words[1], "order")) { /* two locks, taken in opposite orders */
        pthread_mutex_lock(&accounts);
        pthread_create(&thread, NULL, audit, NULL);
        usleep(100000);
        pthread_mutex_lock(&ledger);
    } else if (!strcmp(words[1], "fork")) { /* libgomp's pool does not survive a fork */
        team();
        if (!fork())
            team();
        wait(NULL);
    } else { /* the signal comes before the wait */
        pthread_cond_signal(&ready);
        pthread_mutex_lock(&accounts);
        pthread_cond_wait(&ready, &accounts);
    }
    return count < 2;
}
