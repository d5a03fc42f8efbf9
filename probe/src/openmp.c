/* Counts, times and shrinks parallel regions, for code from GCC (GOMP_*) and from LLVM (__kmpc_*). */
#include "probe.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

static const char *const FAMILY[] = {"omp_", "GOMP_", "__kmpc_", NULL};
static uint64_t dice;               /* set only by `trimtab verify` */
static PER_THREAD unsigned leading; /* whether this thread opened an outermost region that is still open */
static PER_THREAD bool has_led;
static unsigned leaders;            /* how many threads ever have */
static PER_THREAD unsigned pushed;  /* LLVM's num_threads clause, for the next region */

__attribute__((constructor)) static void read_seed(void) {
    const char *seed = secure_getenv("TRIMTAB_SHRINK_AT_RANDOM");
    dice = seed ? strtoull(seed, NULL, 10) : 0;
}

static void learn_runtime(struct site *site) {
    struct object runtime;
    if (!object_at(site->real, &runtime))
        return;
    site->runtime = (struct runtime){
        .max_threads = object_function(&runtime, "omp_get_max_threads"),
        .level = object_function(&runtime, "omp_get_level"),
        .processors = object_function(&runtime, "omp_get_num_procs"),
        .parallel = object_function(&runtime, "GOMP_parallel"),
        .set_dynamic = object_function(&runtime, "omp_set_dynamic"),
        .get_blocktime = object_function(&runtime, "kmp_get_blocktime"),
        .thread_number = object_function(&runtime, "__kmpc_global_thread_num"),
        .set_blocktime = object_function(&runtime, "kmp_set_blocktime"),
        .push_threads = object_function(&runtime, "__kmpc_push_num_threads"),
    };
}

static void learn_region(struct site *site) {
    struct object caller;
    char path[PATH_MAX];
    site->real = next_function(site->name, site->address, FAMILY);
    learn_runtime(site);
    struct page *page = site->runtime.max_threads && site->runtime.level ? get_page() : NULL;
    if (page && object_at(site->address, &caller) && realpath(caller.path[0] ? caller.path : "/proc/self/exe", path))
        site->slot = slot_for(page, OPENMP, path, (uintptr_t)site->address - caller.base);
    else if (page) /* made at run time, or from a file that has gone */
        site->slot = slot_for(page, OPENMP, "", (uintptr_t)site->address);
}

static void learn_call(struct site *site) {
    struct object caller;
    /* If the call was the last thing in a region, the address is in the runtime that ran the region. */
    if (object_at(site->address, &caller) && !object_function(&caller, "trimtab_probe_progress"))
        site->real = object_function(&caller, site->name);
    if (!site->real)
        site->real = next_function(site->name, site->address, FAMILY);
    learn_runtime(site);
}

struct region {
    const struct site *site;
    struct page *page; /* NULL if it only passes through */
    uint64_t began;
    bool outermost;
    int blocktime;
    unsigned limit; /* 0 unless the team is to be smaller than was asked */
    struct site spare;
};

static unsigned team_limit(struct page *page, struct slot *slot, unsigned team, uint64_t now) {
    if (dice)
        return 1 + (unsigned)((ADD(dice, 2) * 0x9e3779b97f4a7c15u >> 32) * team >> 32);
    unsigned limit = slot && LOAD(slot->threads) ? obey(page, &slot->threads, now) : 0;
    /* A team of one leaves libgomp's pool alone. Any other ends the spare threads, and with them the
     * threadprivate data of every other region. */
    return limit > 1 && obey(page, &page->vetted, now) < LOAD(openmp_slots) ? 0 : limit;
}

static inline void enter(struct region *region, const char *name, const void *body, unsigned asked) {
    const struct site *site = region->site = site_at(body, name, learn_region, &region->spare);
    const struct runtime *runtime = &site->runtime;
    struct page *page = region->page = runtime->max_threads && runtime->level ? get_page() : NULL;
    region->limit = 0;
    region->blocktime = -1;
    if (!page)
        return;
    uint64_t now = region->began = now_ns();
    if (!(region->outermost = !runtime->level()))
        return;
    leading++;
    if (!has_led) {
        has_led = true;
        ADD(leaders, 1);
    }
    unsigned team = asked ? asked : (unsigned)runtime->max_threads();
    if (team < 2)
        return;
    page->team = team;
    if (site->slot)
        site->slot->team = team;
    unsigned limit = team_limit(page, site->slot, team, now);
    if (limit && limit < team) {
        region->limit = limit;
        if (site->slot)
            ADD(site->slot->shrunk, 1);
    }
    uint32_t stop = LOAD(page->stop_spin) ? obey(page, &page->stop_spin, now) : 0;
    follow_spin(page, runtime, stop);
    if (stop && runtime->get_blocktime && runtime->set_blocktime) {
        region->blocktime = runtime->get_blocktime();
        runtime->set_blocktime(0);
    }
}

static inline void leave(struct region *region) {
    if (!region->page)
        return;
    uint64_t ns = now_ns() - region->began;
    if (region->blocktime >= 0)
        region->site->runtime.set_blocktime(region->blocktime);
    leading -= region->outermost;
    if (region->outermost && LOAD(leaders) == 1) {
        if (region->site->slot)
            record_alone(region->site->slot, ns);
        region->page->regions++;
        region->page->region_ns += ns;
        return;
    }
    if (region->site->slot)
        record(region->site->slot, ns);
    if (region->outermost) {
        ADD(region->page->regions, 1);
        ADD(region->page->region_ns, ns);
    }
}

#define UNPACK(...) __VA_ARGS__
#define GOMP_REGION(NAME, PARAMETERS, ARGUMENTS)                                                     \
    EXPORT void NAME(void (*body)(void *), void *data, unsigned threads, UNPACK PARAMETERS) {        \
        struct region region;                                                                        \
        enter(&region, #NAME, body, threads);                                                        \
        __typeof__(NAME) *real = region.site->real;                                                  \
        if (real)                                                                                    \
            real(body, data, region.limit ? region.limit : threads, UNPACK ARGUMENTS);               \
        else /* found by dlsym, with no runtime loaded */                                            \
            body(data);                                                                              \
        leave(&region);                                                                              \
    }
#define GOMP_LOOP(SCHEDULE)                                                                          \
    GOMP_REGION(GOMP_parallel_loop_##SCHEDULE, (long from, long to, long by, long chunk, unsigned flags), \
                (from, to, by, chunk, flags))
#define GOMP_RUNTIME_LOOP(SCHEDULE)                                                                  \
    GOMP_REGION(GOMP_parallel_loop_##SCHEDULE, (long from, long to, long by, unsigned flags), (from, to, by, flags))

GOMP_REGION(GOMP_parallel, (unsigned flags), (flags))
GOMP_REGION(GOMP_parallel_sections, (unsigned count, unsigned flags), (count, flags))
GOMP_LOOP(static)
GOMP_LOOP(dynamic)
GOMP_LOOP(guided)
GOMP_LOOP(nonmonotonic_dynamic)
GOMP_LOOP(nonmonotonic_guided)
GOMP_RUNTIME_LOOP(runtime)
GOMP_RUNTIME_LOOP(nonmonotonic_runtime)
GOMP_RUNTIME_LOOP(maybe_nonmonotonic_runtime)

EXPORT unsigned GOMP_parallel_reductions(void (*body)(void *), void *data, unsigned threads, unsigned flags) {
    struct region region;
    enter(&region, __func__, body, threads);
    __typeof__(GOMP_parallel_reductions) *real = region.site->real;
    unsigned team = real(body, data, region.limit ? region.limit : threads, flags);
    leave(&region);
    return team;
}

/* Some programs are one long region. Their barriers give the progress, and the chance to take a command. */
static inline void barrier(const char *name, const void *caller) {
    struct site spare;
    const struct site *site = site_at(caller, name, learn_call, &spare);
    struct page *page = leading ? get_page() : NULL;
    if (page) {
        ADD(page->barriers, 1);
        follow_spin(page, &site->runtime, LOAD(page->stop_spin) ? obey(page, &page->stop_spin, now_ns()) : 0);
    }
    if (site->real)
        ((void (*)(void))site->real)();
}
EXPORT void GOMP_barrier(void) { barrier(__func__, __builtin_return_address(0)); }
EXPORT void GOMP_loop_end(void) { barrier(__func__, __builtin_return_address(0)); }

EXPORT void __kmpc_push_num_threads(void *place, int thread, int threads) {
    struct site spare;
    const struct site *site = site_at(__builtin_return_address(0), __func__, learn_call, &spare);
    pushed = (unsigned)threads;
    ((__typeof__(__kmpc_push_num_threads) *)site->real)(place, thread, threads);
}

/* C cannot forward a variable list. The runtime reads only `count` arguments, so passing more does no harm. */
#define A8(i) a[i], a[i + 1], a[i + 2], a[i + 3], a[i + 4], a[i + 5], a[i + 6], a[i + 7]
#define A64(i) A8(i), A8(i + 8), A8(i + 16), A8(i + 24), A8(i + 32), A8(i + 40), A8(i + 48), A8(i + 56)
#define A256(i) A64(i), A64(i + 64), A64(i + 128), A64(i + 192)
#define FORWARD(MOST, ...)                                                                           \
    static __attribute__((noinline)) void forward_##MOST(void (*real)(void *, int, void *, ...), void *place, \
                                                         int count, void *body, va_list shared) {    \
        void *a[MOST] = {0};                                                                         \
        for (int i = 0; i < count; i++)                                                              \
            a[i] = va_arg(shared, void *);                                                           \
        real(place, count, body, __VA_ARGS__);                                                       \
    }
FORWARD(8, A8(0))
FORWARD(64, A64(0))
FORWARD(1024, A256(0), A256(256), A256(512), A256(768))

EXPORT void __kmpc_fork_call(void *place, int count, void *body, ...) {
    if (count > 1024) {
        fputs("trimtab: a region shares over 1024 variables; run it with --no-probe\n", stderr);
        abort();
    }
    struct region region;
    enter(&region, __func__, body, pushed);
    pushed = 0;
    const struct runtime *runtime = &region.site->runtime;
    /* `pushed` may be left from a region that ran serially, so the default size must allow it too. */
    if (region.limit && runtime->push_threads && runtime->thread_number && (int)region.limit < runtime->max_threads())
        runtime->push_threads(place, runtime->thread_number(place), (int)region.limit);
    va_list shared;
    va_start(shared, body);
    (count <= 8 ? forward_8 : count <= 64 ? forward_64 : forward_1024)(region.site->real, place, count, body, shared);
    va_end(shared);
    leave(&region);
}
