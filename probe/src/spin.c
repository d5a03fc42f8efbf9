/* Stops and restores libgomp's spin-waiting, which it offers no call for.
 *
 * libgomp spins only briefly while it manages more threads than there were CPUs when it was loaded (do_spin in
 * its config/linux/wait.h). So a helper thread opens one empty team of that size and stays alive, and the team
 * sleeps. When the helper ends, so does its team. libgomp exits the program if it cannot make a thread, so the
 * agent checks the limits first, from the sizes that are published here. */
#include "probe.h"

#include <ctype.h>
#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>

#define RUNTIMES 4

static struct helper {
    void *key;
    struct runtime runtime;
    unsigned threads;
    int running, released, declined;
    sem_t wake;
} helpers[RUNTIMES];
static int cpus_at_start;
static unsigned threads_needed;

static void after_fork(void) {
    threads_needed = 0;
    for (int i = 0; i < RUNTIMES; i++)
        if (helpers[i].key)
            memset(&helpers[i], 0, sizeof helpers[i]);
}

__attribute__((constructor)) static void prepare(void) {
    cpu_set_t mask;
    cpus_at_start = sched_getaffinity(0, sizeof mask, &mask) ? 0 : CPU_COUNT(&mask);
    pthread_atfork(NULL, NULL, after_fork);
}

static uint64_t stack_bytes(void) {
    const char *text = getenv("OMP_STACKSIZE") ? getenv("OMP_STACKSIZE") : getenv("GOMP_STACKSIZE");
    size_t usual = 0;
    pthread_attr_t attributes;
    if (!pthread_getattr_default_np(&attributes)) {
        pthread_attr_getstacksize(&attributes, &usual);
        pthread_attr_destroy(&attributes);
    }
    char *unit = NULL;
    uint64_t asked = text ? strtoull(text, &unit, 10) : 0;
    int letter = unit ? tolower((unsigned char)unit[strspn(unit, " \t")]) : 0;
    asked <<= letter == 'g' ? 30 : letter == 'm' ? 20 : letter == 'b' ? 0 : 10;
    return asked > usual ? asked : usual;
}

static void nothing(void *data __attribute__((unused))) {}

static void *hold_team(void *argument) {
    struct helper *helper = argument;
    struct page *page = get_page();
    struct object library;
    prctl(PR_SET_NAME, "trimtab-probe");
    /* The runtime must now outlive any dlclose. */
    if (object_at(helper->key, &library) && dlopen(library.path, RTLD_LAZY | RTLD_NOLOAD)) {
        helper->runtime.set_dynamic(0);
        helper->runtime.parallel(nothing, NULL, helper->threads, 0);
        STORE(page->spin_state, ON);
        while (obey(page, &page->stop_spin, now_ns())) {
            struct timespec until = {.tv_sec = time(NULL) + 2};
            if (!sem_timedwait(&helper->wake, &until))
                break;
        }
        STORE(page->spin_state, OFF);
    } else {
        STORE(helper->declined, 1);
    }
    STORE(helper->running, 0);
    return NULL;
}

static struct helper *helper_for(struct page *page, const struct runtime *runtime) {
    for (struct helper *helper = helpers; helper < helpers + RUNTIMES; helper++) {
        if (LOAD(helper->key) == (void *)runtime->parallel)
            return LOAD(helper->threads) ? helper : NULL;
        if (!LOAD(helper->key) && SWAP_IF(helper->key, NULL, (void *)runtime->parallel)) {
            int cpus = runtime->processors() > cpus_at_start ? runtime->processors() : cpus_at_start;
            /* The helper's team would show in the program's output. */
            helper->declined = getenv("OMP_DISPLAY_AFFINITY") != NULL;
            sem_init(&helper->wake, 0, 0);
            page->stack_bytes = stack_bytes();
            page->spin_threads = ADD(threads_needed, (unsigned)cpus) + (unsigned)cpus;
            STORE(helper->threads, (unsigned)cpus);
            return helper;
        }
    }
    return NULL;
}

/* `stop` is 0, or one more than the number of threads that the agent has found room for. */
void follow_spin(struct page *page, const struct runtime *runtime, uint32_t stop) {
    if (runtime->set_blocktime) { /* LLVM's has a call for it, which openmp.c makes */
        if (page->spin_state != (stop ? ON : OFF))
            page->spin_state = stop ? ON : OFF;
        return;
    }
    struct helper *helper = runtime->parallel && runtime->processors && runtime->set_dynamic ? helper_for(page, runtime) : NULL;
    if (!helper)
        return;
    if (LOAD(helper->running)) {
        if (!stop && SWAP_IF(helper->released, 0, 1))
            sem_post(&helper->wake);
    } else if (stop && LOAD(helper->declined)) {
        STORE(page->spin_state, DECLINED);
    } else if (stop > LOAD(threads_needed) && SWAP_IF(helper->running, 0, 1)) {
        while (!sem_trywait(&helper->wake)) {}
        helper->runtime = *runtime;
        STORE(helper->released, 0);
        pthread_t thread;
        if (start_helper(hold_team, helper, 0, &thread)) {
            pthread_detach(thread);
        } else {
            STORE(helper->declined, 1);
            STORE(helper->running, 0);
        }
    }
}
