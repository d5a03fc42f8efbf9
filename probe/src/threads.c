/* Sees which library each new thread works for, and starts the probe's own helper. */
#include "binding.h"

#include <limits.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>

#define ROOMY_TASKS 1024 /* under a tighter limit, the helper might take a place that the program needs */
#define STACK_BYTES (1 << 19)

/* Before glibc 2.34 these are in libpthread, which only a program with threads loads. */
#define THREAD_FUNCTION(NAME) ((__typeof__(NAME) *)following_function(#NAME))

static bool tight_cgroup(char *folder) {
    for (char *end = folder + strlen(folder); end; end = strrchr(folder, '/')) {
        char text[32];
        const char *cursor = text;
        strcpy(end, "/pids.max");
        if (read_text(folder, text, sizeof text) && text[0] != 'm' && parse_number(&cursor) < ROOMY_TASKS)
            return true;
        *end = 0;
    }
    return false;
}

static bool roomy(void) {
    struct rlimit tasks;
    char groups[PATH_MAX], folder[PATH_MAX + 32];
    if (syscall(SYS_prlimit64, 0, RLIMIT_NPROC, NULL, &tasks) || tasks.rlim_cur < ROOMY_TASKS)
        return false;
    if (!read_text("/proc/self/cgroup", groups, sizeof groups))
        return true;
    char *v1 = strstr(groups, ":pids:"), *path = v1 ? v1 : strstr(groups, "::");
    if (!path)
        return true;
    path = strchr(path + 1, ':') + 1;
    path[strcspn(path, "\n")] = 0;
    strcpy(folder, v1 ? "/sys/fs/cgroup/pids" : "/sys/fs/cgroup");
    strcpy(folder + strlen(folder), path);
    return !tight_cgroup(folder);
}

/* A thread that none of the program's signals can land on. */
bool start_helper(void *(*work)(void *), pthread_t *thread) {
    sigset_t all, before;
    pthread_attr_t attributes;
    if (!roomy() || !THREAD_FUNCTION(pthread_create) || THREAD_FUNCTION(pthread_attr_init)(&attributes))
        return false;
    THREAD_FUNCTION(pthread_attr_setstacksize)(&attributes, STACK_BYTES);
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &before);
    bool started = !THREAD_FUNCTION(pthread_create)(thread, &attributes, work, NULL);
    sigprocmask(SIG_SETMASK, &before, NULL);
    THREAD_FUNCTION(pthread_attr_destroy)(&attributes);
    return started;
}

void join_helper(pthread_t thread) { THREAD_FUNCTION(pthread_join)(thread, NULL); }

#ifdef WRAPS_LIBC
static void learn(struct site *site) {
    struct object library;
    if (!object_at(site->address, &library))
        return;
    const char *file = strrchr(library.path, '/');
    if (object_function(&library, "exec_blas_async") || (file && strstr(file, "openblas")))
        site->thread = OPENBLAS_WORKER;
    else if (object_function(&library, "GOMP_parallel"))
        site->thread = OPENMP_WORKER;
    else if (object_function(&library, "bli_rntm_init_from_global"))
        site->asker = asker_at(site->address);
}

static uint32_t tid_of(pthread_t thread) {
    clockid_t clock; /* which is made from the thread's id */
    return THREAD_FUNCTION(pthread_getcpuclockid)(thread, &clock) ? 0 : (uint32_t) ~(clock >> 3);
}

WRAP(ALWAYS, int, pthread_create,
     (pthread_t *thread, const pthread_attr_t *attributes, void *(*work)(void *), void *argument)) {
    int error = NEXT(pthread_create)(thread, attributes, work, argument), saved = errno;
    if (error || !settings()->active || LOAD(sandboxed))
        return error;
    struct site spare;
    const struct site *site = site_at(work, "pthread_create", learn, &spare);
    if (site->thread == OPENBLAS_WORKER)
        note_openblas(work, tid_of(*thread));
    else if (site->asker)
        note_blis_thread(site->asker);
    else if (site->thread == OPENMP_WORKER)
        STORE(openmp_worker, tid_of(*thread));
    errno = saved;
    return 0;
}
BIND(pthread_create, "GLIBC_2.34")
#endif
