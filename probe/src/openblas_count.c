/* Limits the number of threads that OpenBLAS uses, beneath whatever the program itself sets.
 *
 * A program may read the count, set its own for a block, and then set back what it read, as threadpool_limits does.
 * The count alone cannot show that, so the probe takes the program's calls to get and to set it. The first setting
 * after a reading of the probe's limit is the program's own. The next one that equals that reading ends the block. */
#include "openblas.h"

#include <string.h>

/* A block inside the block begins just as the outer one ends, so after a reading there the count waits this long. */
#define DOUBT_NS 1000000000

static void lock(struct pool *pool) {
    while (!SWAP_IF(pool->locked, false, true))
        syscall(SYS_sched_yield);
}

static void unlock(struct pool *pool) { STORE(pool->locked, false); }

static int get_count(struct pool *pool) {
    lock(pool);
    int count = pool->get();
    if (pool->in_block) {
        pool->read_in_block = true;
    } else {
        pool->shown = count == pool->given ? count : 0;
        pool->hidden = pool->own;
    }
    unlock(pool);
    return count;
}

static void set_count(struct pool *pool, int count) {
    lock(pool);
    pool->set(count);
    pool->given = 0;
    bool restores = pool->in_block && count == pool->shown;
    if (restores) {
        pool->own = pool->hidden;
        pool->given = count;
        pool->held_until = pool->read_in_block ? now_ns() + DOUBT_NS : 0;
        pool->shown = pool->read_in_block ? count : 0;
        if (!LOAD(attached) || LOAD(sandboxed)) { /* no helper will do it */
            STORE(*pool->count, pool->own);
            pool->given = 0;
        } else {
            keep_helper();
        }
    }
    pool->in_block = pool->shown && !restores;
    pool->read_in_block = false;
    unlock(pool);
}

#define ENTRIES(N)                                            \
    static int get_##N(void) { return get_count(&pools[N]); } \
    static void set_##N(int count) { set_count(&pools[N], count); }
ENTRIES(0)
ENTRIES(1)
ENTRIES(2)
ENTRIES(3)
static void *const GETTERS[POOLS] = {get_0, get_1, get_2, get_3}, *const SETTERS[POOLS] = {set_0, set_1, set_2, set_3};

static void take_calls(struct pool *pool) {
    pool->redirected = true;
    if (!redirect(&pool->library, pool->setter, SETTERS[pool - pools]) ||
        !redirect(&pool->library, pool->getter, GETTERS[pool - pools]))
        pool->set_unseen = true;
}

static void *function_named(struct pool *pool, char *name, const char *prefix, const char *stem, const char *suffix) {
    strcpy(name, prefix);
    strcat(name, stem);
    strcat(name, suffix);
    return object_function(&pool->library, name);
}

/* Builds for wheels and for 64-bit integers rename the functions. */
void learn_count(struct pool *pool) {
    static const char *const PREFIXES[] = {"", "scipy_"}, *const SUFFIXES[] = {"", "64_", "_64"};
    for (int i = 0; i < 6 && !(pool->get && pool->set); i++) {
        pool->get = function_named(pool, pool->getter, PREFIXES[i / 3], "openblas_get_num_threads", SUFFIXES[i % 3]);
        pool->set = function_named(pool, pool->setter, PREFIXES[i / 3], "openblas_set_num_threads", SUFFIXES[i % 3]);
    }
    /* The setter would also start threads, which the helper must not do while the program forks. */
    int *count = object_variable(&pool->library, "blas_cpu_number", sizeof *count);
    pool->count = count && pool->get && pool->set && *count == pool->get() ? count : NULL;
    /* Callers keep the functions that they have looked up, so where a limit may come this comes first. */
    if (pool->count && settings()->limits_pools)
        take_calls(pool);
}

struct order {
    struct pool *pool;
    int threads;
};

static void write_count(void *argument) {
    struct order *order = argument;
    struct pool *pool = order->pool;
    int count = LOAD(*pool->count);
    if (count != pool->given)
        pool->own = count;
    pool->given = order->threads && order->threads < pool->own ? order->threads : 0;
    if (!SWAP_IF(*pool->count, count, pool->given ? pool->given : pool->own))
        pool->given = 0;
}

bool limit_pool(struct page *page, struct pool *pool, unsigned threads) {
    if (!threads && !LOAD(pool->given))
        return false;
    if (pool->count && !pool->redirected && while_loaded(&pool->library, NULL, NULL))
        take_calls(pool);
    if (!pool->count || pool->set_unseen) {
        STORE(page->blas_declined, 1);
        return false;
    }
    lock(pool);
    if ((!pool->given || now_ns() >= pool->held_until) &&
        !while_loaded(&pool->library, write_count, &(struct order){pool, (int)threads}))
        pool->given = 0;
    bool limited = pool->given;
    if (limited)
        STORE(page->blas_asked, (uint64_t)pool->own);
    unlock(pool);
    return limited;
}

void free_pool(struct pool *pool) {
    if (LOAD(pool->given))
        while_loaded(&pool->library, write_count, &(struct order){pool, 0});
}
