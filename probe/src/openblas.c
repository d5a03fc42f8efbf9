/* Follows the pools of an OpenBLAS that is built on pthreads, in a program of any language.
 *
 * OpenBLAS's calls pass through nothing that the probe wraps. So when it starts a pool, a helper thread starts beside it,
 * which checks the workers' waits and carries out the agent's commands. */
#include "openblas.h"

#include <linux/futex.h>
#include <sys/prctl.h>

#define IDLE_CHECK_NS 50000000
#define IN_USE_NS 1000000000 /* a pool counts as in use for this long after its worker last ran */
#define ORPHAN_NS 10000000000 /* the helper ends once trimtab has been gone for this long */
#ifndef SYS_close_range
#define SYS_close_range 436
#endif
#define UNSHARE_FIRST 2u /* CLOSE_RANGE_UNSHARE */

struct pool pools[POOLS];
static unsigned workers;
static enum { ABSENT, CHANGING, RUNNING } state;
static pthread_t helper;
static int dismissed;

/* Gives whether its worker has run lately. */
static bool follow_workers(struct page *page, struct pool *pool, uint64_t now) {
    uint64_t had_run = pool->waits.worker.ran_ns;
    check_waits(page, &pool->waits, LOAD(pool->leader), LOAD(pool->worker));
    if (pool->waits.worker.ran_ns != had_run)
        pool->used_at = now;
    bool in_use = now - pool->used_at < IN_USE_NS;
    /* Reading the symbol table of so large a library waits until the pool has had work. */
    if (!pool->spinner && in_use)
        pool->spinner = spinner_for(OPENBLAS_POOL, pool->work, learn_openblas);
    if (pool->spinner)
        set_spin(page, pool->spinner, in_use && spin_unwanted(page, now_ns()));
    return in_use;
}

static void *follow(void *unused) {
    struct page *page = attached;
    syscall(SYS_prctl, PR_SET_NAME, "trimtab-probe");
    /* With descriptors of its own, from Linux 5.9, it never takes a number that the program expects to get. */
    syscall(SYS_close_range, 0u, ~0u, UNSHARE_FIRST);
    for (uint64_t seen_at = now_ns(); !LOAD(dismissed);) {
        uint64_t now = now_ns();
        bool busy = false, spins = false, stopped = false, limited = false;
        for (struct pool *pool = pools; pool < pools + POOLS; pool++) {
            if (!LOAD(pool->ready))
                continue;
            bool in_use = follow_workers(page, pool, now);
            busy |= in_use;
            spins |= in_use && can_stop(pool->spinner);
            stopped |= is_stopped(pool->spinner);
            limited |= limit_pool(page, pool, obey(page, &page->blas_threads, now));
            if (in_use && (stopped || limited))
                count_calls(pool);
        }
        publish_calls(page);
        publish_spin(page, OPENBLAS_POOL, spins, stopped);
        set_flag(&page->limited, OPENBLAS, limited);
        if (now - seen_at > ORPHAN_NS) {
            if (!stopped && !limited && !trimtab_lives(page))
                break;
            seen_at = now;
        }
        struct timespec pause = {.tv_nsec = busy ? CHECK_NS : IDLE_CHECK_NS};
        syscall(SYS_futex, &dismissed, FUTEX_WAIT_PRIVATE, 0, &pause);
    }
    return unused;
}

static void start(struct page *page) {
    if (!SWAP_IF(state, ABSENT, CHANGING))
        return;
    STORE(dismissed, 0);
    bool started = start_helper(follow, &helper);
    if (!started) {
        refuse_spin(page, NO_THREAD_TO_SPARE);
        STORE(page->blas_declined, 1);
    }
    STORE(state, started ? RUNNING : ABSENT);
}

void keep_helper(void) { start(attached); }

/* Like OpenBLAS's own threads, the helper leaves before a fork: Python warns of forking with threads. It comes back
 * with them, at the next large call. */
void release_pools(void) {
    int saved = errno;
    if (SWAP_IF(state, RUNNING, CHANGING)) {
        STORE(dismissed, 1);
        syscall(SYS_futex, &dismissed, FUTEX_WAKE_PRIVATE, 1);
        join_helper(helper);
        for (struct pool *pool = pools; pool < pools + POOLS; pool++)
            free_pool(pool);
        set_flag(&attached->limited, OPENBLAS, false);
        publish_spin(attached, OPENBLAS_POOL, false, false);
        STORE(state, ABSENT);
    }
    errno = saved;
}

static void in_child(void) {
    workers = 0;
    state = ABSENT;
    for (struct pool *pool = pools; pool < pools + POOLS; pool++) {
        pool->locked = false;
        pool->worker = 0;
    }
}

static struct pool *pool_of(const void *work) {
    for (struct pool *pool = pools; pool < pools + POOLS; pool++) {
        if (!LOAD(pool->work) && SWAP_IF(pool->work, NULL, work) && object_at(work, &pool->library)) {
            if (pool == pools)
                at_fork(release_pools, NULL, in_child);
            learn_count(pool);
            STORE(pool->ready, true);
        }
        if (LOAD(pool->work) == work)
            return pool;
    }
    return NULL;
}

void note_openblas(const void *work, uint32_t tid) {
    struct page *page = get_page();
    struct pool *pool = page ? pool_of(work) : NULL;
    if (!pool)
        return;
    page->blas_tids[ADD(workers, 1) % BLAS_TIDS] = tid;
    STORE(pool->leader, (uint32_t)syscall(SYS_gettid));
    STORE(pool->worker, tid);
    if (LOAD(state) == RUNNING)
        syscall(SYS_futex, &dismissed, FUTEX_WAKE_PRIVATE, 1);
    else
        start(page);
}
