/* Has a Python program limit its BLAS pools, between two of its own bytecodes.
 *
 * When OpenBLAS starts a pool, a helper starts beside it and waits for the agent's command. Only then is
 * anything imported: the helper queues probe/blas_hook.py for the main thread, and again when the lease ends. */
#include "probe.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#define PYTHON extern __attribute__((weak, visibility("default")))
PYTHON int Py_IsInitialized(void), Py_AddPendingCall(int (*)(void *), void *);
PYTHON void *PyDict_New(void), *PyRun_StringFlags(const char *, int, void *, void *, void *), Py_DecRef(void *);
PYTHON void *PyDict_GetItemString(void *, const char *);
PYTHON long PyLong_AsLong(void *);
#define PY_FILE_INPUT 257
#define BUSY (-1) /* the hook's answer while another thread may be inside BLAS; 0 is a refusal */

#define POLL_NS 100000000
#define IDLE_POLLS 600   /* with no lease for this long, the agent has gone */
#define ROOMY_TASKS 1024 /* under a tighter limit, the helper might take a place that the program needs */
#define STACK_BYTES (1 << 19)

/* Python that loads the hook once, into names of its own, and calls it. */
#define CALL_HOOK                                                                        \
    "hook, library, threads = %s, %u\n"                                                  \
    "if 'limit' not in globals() and __import__('posix').access(hook, 4):\n"             \
    "    with open(hook, 'rb') as file:\n"                                               \
    "        exec(compile(file.read(), hook, 'exec'))\n"                                 \
    "answer = limit(library, threads) if 'limit' in globals() else 0\n"

static char hook[1024]; /* the paths of the hook and of threadpoolctl, as Python literals */
static int queued, declined;
static unsigned wanted, applied, pool_threads;
static enum { ABSENT, STARTING, RUNNING } state;
static pthread_t helper;
static sem_t dismissal;

static int run_hook(void *unused __attribute__((unused))) {
    static void *names;
    char call[sizeof hook + sizeof CALL_HOOK + 16];
    unsigned threads = LOAD(wanted);
    struct page *page = get_page();
    snprintf(call, sizeof call, CALL_HOOK, hook, threads);
    names = names ? names : PyDict_New();
    void *done = names ? PyRun_StringFlags(call, PY_FILE_INPUT, names, names, NULL) : NULL;
    long asked = done ? PyLong_AsLong(PyDict_GetItemString(names, "answer")) : BUSY;
    Py_DecRef(done);
    if (asked != BUSY) {
        STORE(declined, threads && !asked);
        STORE(applied, asked ? threads : 0);
    }
    if (asked != BUSY && page) {
        page->blas_asked = (uint64_t)asked;
        STORE(page->blas_state, declined ? DECLINED : threads ? ON : OFF);
    }
    STORE(queued, 0);
    return done ? 0 : -1; /* an exception from one of the program's signal handlers is the program's */
}

static void *follow(void *argument) {
    struct page *page = argument;
    struct timespec until;
    prctl(PR_SET_NAME, "trimtab-probe");
    for (int idle = 0; idle < IDLE_POLLS || LOAD(applied); idle++) {
        uint64_t now = now_ns();
        idle *= !obey(page, &page->lease, now);
        STORE(wanted, LOAD(declined) ? 0 : obey(page, &page->blas_threads, now));
        if (wanted != LOAD(applied) && Py_IsInitialized() && SWAP_IF(queued, 0, 1) && Py_AddPendingCall(run_hook, NULL))
            STORE(queued, 0);
        clock_gettime(CLOCK_REALTIME, &until);
        until.tv_sec += (until.tv_nsec + POLL_NS) / 1000000000;
        until.tv_nsec = (until.tv_nsec + POLL_NS) % 1000000000;
        if (!sem_timedwait(&dismissal, &until))
            break;
    }
    return NULL;
}

static bool tight_cgroup(char *folder) {
    for (char *slash; (slash = strrchr(folder, '/')); *slash = 0) {
        char name[PATH_MAX + 64], text[32] = "max";
        snprintf(name, sizeof name, "%s/pids.max", folder);
        FILE *file = fopen(name, "re");
        bool tight = file && fgets(text, sizeof text, file) && text[0] != 'm' && atol(text) < ROOMY_TASKS;
        if (file)
            fclose(file);
        if (tight)
            return true;
    }
    return false;
}

static bool roomy(void) {
    struct rlimit tasks;
    char line[PATH_MAX], folder[PATH_MAX + 32], *path;
    bool room = !getrlimit(RLIMIT_NPROC, &tasks) && tasks.rlim_cur >= ROOMY_TASKS;
    FILE *groups = fopen("/proc/self/cgroup", "re");
    while (room && groups && fgets(line, sizeof line, groups)) {
        line[strcspn(line, "\n")] = 0;
        if ((path = strstr(line, ":pids:")) || (path = strstr(line, "::"))) {
            snprintf(folder, sizeof folder, "/sys/fs/cgroup%s%s", path[1] == 'p' ? "/pids" : "", strchr(path + 1, ':') + 1);
            room = !tight_cgroup(folder);
        }
    }
    if (groups)
        fclose(groups);
    return room;
}

static void start(void) {
    struct page *page = get_page();
    if (!page || !SWAP_IF(state, ABSENT, STARTING))
        return;
    sem_init(&dismissal, 0, 0);
    if (roomy() && start_helper(follow, page, STACK_BYTES, &helper))
        STORE(state, RUNNING);
    else
        STORE(page->blas_state, DECLINED);
}

/* Like OpenBLAS's own threads, the helper leaves before a fork: Python warns of forking with threads. */
static void before_fork(void) {
    if (SWAP_IF(state, RUNNING, STARTING)) {
        sem_post(&dismissal);
        pthread_join(helper, NULL);
        STORE(state, ABSENT);
    }
}

static void in_parent(void) {
    int saved = errno;
    if (LOAD(applied) || LOAD(queued))
        start();
    errno = saved;
}

static void in_child(void) { /* the hook gives the child its threads back */
    wanted = applied = pool_threads = 0;
    state = ABSENT;
}

__attribute__((constructor)) static void prepare(void) {
    const char *text = Py_AddPendingCall ? secure_getenv("TRIMTAB_BLAS_HOOK") : NULL;
    if (text && strlen(text) < sizeof hook) {
        strcpy(hook, text);
        pthread_atfork(before_fork, in_parent, in_child);
    }
}

static void learn(struct site *site) {
    struct object caller;
    const char *file = object_at(site->address, &caller) ? strrchr(caller.path, '/') : NULL;
    site->blas = file && strstr(file, "blas");
}

EXPORT int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*work)(void *), void *argument) {
    static __typeof__(pthread_create) *real;
    if (!LOAD(real))
        STORE(real, (__typeof__(real))dlsym(RTLD_NEXT, "pthread_create"));
    int error = real(thread, attributes, work, argument), saved = errno;
    struct site spare;
    struct page *page;
    clockid_t clock;
    if (hook[0] && !error && site_at(__builtin_return_address(0), __func__, learn, &spare)->blas && (page = get_page())) {
        if (!pthread_getcpuclockid(*thread, &clock)) /* which is made from the thread's id */
            page->blas_tids[ADD(pool_threads, 1) % BLAS_TIDS] = (uint32_t) ~(clock >> 3);
        start();
    }
    errno = saved;
    return error;
}
