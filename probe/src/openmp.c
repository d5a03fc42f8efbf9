/* Counts, times and shrinks parallel regions, for code from GCC (GOMP_*) and from LLVM (__kmpc_*). */
#include "binding.h"

#include <limits.h>
#include <stdarg.h>
#include <stdlib.h>

static const char *const FAMILY[] = {"omp_", "GOMP_", "__kmpc_", NULL};
static uint64_t dice;               /* set only by `trimtab verify` */
static PER_THREAD unsigned leading; /* whether this thread opened an outermost region that is still open */
static PER_THREAD bool has_led;
static unsigned leaders;            /* how many threads ever have */
static PER_THREAD unsigned pushed;  /* LLVM's num_threads clause, for the next region */
static bool beside_mkl;

__attribute__((constructor)) static void read_seed(void) {
    const char *seed = variable_in(environ, "TRIMTAB_SHRINK_AT_RANDOM");
    dice = seed ? parse_number(&seed) : 0;
}

static void learn_runtime(struct site *site) {
    struct object runtime;
    if (!object_at(site->real, &runtime))
        return;
    site->runtime = (struct runtime){
        .max_threads = object_function(&runtime, "omp_get_max_threads"),
        .level = object_function(&runtime, "omp_get_level"),
        .active_level = object_function(&runtime, "omp_get_active_level"),
        .max_active_levels = object_function(&runtime, "omp_get_max_active_levels"),
        .get_nested = object_function(&runtime, "omp_get_nested"),
        .get_blocktime = object_function(&runtime, "kmp_get_blocktime"),
        .thread_number = object_function(&runtime, "__kmpc_global_thread_num"),
        .set_blocktime = object_function(&runtime, "kmp_set_blocktime"),
        .push_threads = object_function(&runtime, "__kmpc_push_num_threads"),
    };
    if (site->runtime.max_threads && site->runtime.level && !site->runtime.set_blocktime && get_page())
        site->spinner = spinner_for(OPENMP_TEAM, site->real, learn_gomp);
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
    site->asker = page ? asker_at(site->address) : NULL;
    if (page && mkl_loaded())
        STORE(beside_mkl, true);
}

static void learn_call(struct site *site) {
    struct object caller;
    /* If the call was the last thing in a region, the address is in the runtime that ran the region. */
    if (object_at(site->address, &caller))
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

/* LLVM's and Intel's runtimes take the length of their spin for each region. */
static void follow_blocktime(struct region *region, uint64_t now) {
    const struct runtime *runtime = &region->site->runtime;
    int blocktime = runtime->get_blocktime();
    /* An endless one overrides each region's own, and setting it back prints a warning. */
    enum refusal refusal = blocktime == INT_MAX ? ENDLESS_BLOCKTIME : LOAD(beside_mkl) ? HURTS_MKL : NO_REFUSAL;
    bool spins = blocktime > 0 && !refusal;
    if (refusal)
        refuse_spin(region->page, refusal);
    if (spins)
        check_own_waits(region->page, now);
    bool stop = spins && spin_unwanted(region->page, now);
    publish_spin(region->page, OPENMP_TEAM, spins, stop);
    if (stop) {
        region->blocktime = blocktime;
        runtime->set_blocktime(0);
    }
}

static bool nests_a_team(const struct runtime *runtime, unsigned asked) {
    int level = runtime->active_level && runtime->max_active_levels ? runtime->active_level() : 0;
    /* Before GCC 11 nesting has a switch of its own. LLVM's runtime warns of that call. */
    return level && level < runtime->max_active_levels() && (asked ? asked : (unsigned)runtime->max_threads()) > 1 &&
           (runtime->set_blocktime || !runtime->get_nested || runtime->get_nested());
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
    if (!(region->outermost = !runtime->level())) {
        if (nests_a_team(runtime, asked))
            ADD(page->nested_regions, 1);
        return;
    }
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
    if (site->asker)
        note_blas_call(page, site->asker, team);
    if (site->spinner)
        follow_spin(page, site->spinner, now);
    else if (runtime->get_blocktime && runtime->set_blocktime)
        follow_blocktime(region, now);
}

static inline void leave(struct region *region) {
    if (!region->page)
        return;
    uint64_t ns = LOAD(sandboxed) ? 0 : now_ns() - region->began;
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

/* LLVM's and Intel's runtimes call their one version VERSION. MKL asks for none. */
#define BIND_LLVM(NAME) BIND(NAME, "VERSION") BIND(NAME, UNVERSIONED)
#define BIND_OPENMP(NAME, GCC_VERSION) BIND(NAME, GCC_VERSION) BIND_LLVM(NAME)
#define UNPACK(...) __VA_ARGS__
#define GOMP_REGION(VERSION, NAME, PARAMETERS, ARGUMENTS)                                     \
    void wrap_##NAME(void (*body)(void *), void *data, unsigned threads, UNPACK PARAMETERS) { \
        struct region region;                                                                 \
        enter(&region, #NAME, body, threads);                                                 \
        __typeof__(wrap_##NAME) *real = region.site->real;                                    \
        if (real)                                                                             \
            real(body, data, region.limit ? region.limit : threads, UNPACK ARGUMENTS);        \
        else /* a weak reference, with no runtime loaded */                                   \
            body(data);                                                                       \
        leave(&region);                                                                       \
    }                                                                                         \
    BIND_OPENMP(NAME, VERSION)
#define GOMP_LOOP(VERSION, SCHEDULE)                                                                               \
    GOMP_REGION(VERSION, GOMP_parallel_loop_##SCHEDULE, (long from, long to, long by, long chunk, unsigned flags), \
                (from, to, by, chunk, flags))
#define GOMP_RUNTIME_LOOP(VERSION, SCHEDULE)                                                           \
    GOMP_REGION(VERSION, GOMP_parallel_loop_##SCHEDULE, (long from, long to, long by, unsigned flags), \
                (from, to, by, flags))

GOMP_REGION("GOMP_4.0", GOMP_parallel, (unsigned flags), (flags))
GOMP_REGION("GOMP_4.0", GOMP_parallel_sections, (unsigned count, unsigned flags), (count, flags))
GOMP_LOOP("GOMP_4.0", static)
GOMP_LOOP("GOMP_4.0", dynamic)
GOMP_LOOP("GOMP_4.0", guided)
GOMP_LOOP("GOMP_4.5", nonmonotonic_dynamic)
GOMP_LOOP("GOMP_4.5", nonmonotonic_guided)
GOMP_RUNTIME_LOOP("GOMP_4.0", runtime)
GOMP_RUNTIME_LOOP("GOMP_5.0", nonmonotonic_runtime)
GOMP_RUNTIME_LOOP("GOMP_5.0", maybe_nonmonotonic_runtime)

unsigned wrap_GOMP_parallel_reductions(void (*body)(void *), void *data, unsigned threads, unsigned flags) {
    struct region region;
    enter(&region, "GOMP_parallel_reductions", body, threads);
    __typeof__(wrap_GOMP_parallel_reductions) *real = region.site->real;
    unsigned team = real(body, data, region.limit ? region.limit : threads, flags);
    leave(&region);
    return team;
}
BIND_OPENMP(GOMP_parallel_reductions, "GOMP_5.0")

/* Some programs are one long region. Their barriers give the progress, and the chance to take a command. */
static inline void barrier(const char *name, const void *caller) {
    struct site spare;
    const struct site *site = site_at(caller, name, learn_call, &spare);
    struct page *page = leading ? get_page() : NULL;
    if (page)
        ADD(page->barriers, 1);
    if (page && site->spinner && page->team > 1)
        follow_spin(page, site->spinner, now_ns());
    if (site->real)
        ((void (*)(void))site->real)();
}
void wrap_GOMP_barrier(void) { barrier("GOMP_barrier", __builtin_return_address(0)); }
void wrap_GOMP_loop_end(void) { barrier("GOMP_loop_end", __builtin_return_address(0)); }
BIND_OPENMP(GOMP_barrier, "GOMP_1.0")
BIND_OPENMP(GOMP_loop_end, "GOMP_1.0")

void wrap___kmpc_push_num_threads(void *place, int thread, int threads) {
    struct site spare;
    const struct site *site = site_at(__builtin_return_address(0), "__kmpc_push_num_threads", learn_call, &spare);
    pushed = (unsigned)threads;
    ((__typeof__(wrap___kmpc_push_num_threads) *)site->real)(place, thread, threads);
}
BIND_LLVM(__kmpc_push_num_threads)

/* C cannot forward a variable list. The runtime reads only `count` arguments, so passing more does no harm. */
#define A8(i) a[i], a[i + 1], a[i + 2], a[i + 3], a[i + 4], a[i + 5], a[i + 6], a[i + 7]
#define A64(i) A8(i), A8(i + 8), A8(i + 16), A8(i + 24), A8(i + 32), A8(i + 40), A8(i + 48), A8(i + 56)
#define A256(i) A64(i), A64(i + 64), A64(i + 128), A64(i + 192)
#define FORWARD(MOST, ...)                                                                                    \
    static __attribute__((noinline)) void forward_##MOST(void (*real)(void *, int, void *, ...), void *place, \
                                                         int count, void *body, va_list shared) {             \
        void *a[MOST] = {0};                                                                                  \
        for (int i = 0; i < count; i++)                                                                       \
            a[i] = va_arg(shared, void *);                                                                    \
        real(place, count, body, __VA_ARGS__);                                                                \
    }
FORWARD(8, A8(0))
FORWARD(64, A64(0))
FORWARD(1024, A256(0), A256(256), A256(512), A256(768))

void wrap___kmpc_fork_call(void *place, int count, void *body, ...) {
    if (count > 1024) {
        static const char text[] = "trimtab: a region shares over 1024 variables; run it with --no-probe\n";
        syscall(SYS_write, STDERR_FILENO, text, sizeof text - 1);
        abort();
    }
    struct region region;
    enter(&region, "__kmpc_fork_call", body, pushed);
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
BIND_LLVM(__kmpc_fork_call)
