/* What the probe's files share. When in doubt, every wrapper passes its call through unchanged.
 *
 * Built on any glibc, the probe must load on 2.17, and load harmlessly on musl. So it imports only a few old
 * functions from libc alone, and makes its own system calls. Those also miss any function of the same name in the
 * program, and are no points of cancellation. */
#pragma once
#define _GNU_SOURCE
#undef _FORTIFY_SOURCE
#include <errno.h>
#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "page.h"

#define EXPORT __attribute__((visibility("default")))
#define PER_THREAD __thread __attribute__((tls_model("initial-exec")))
#define LOAD(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)
#define STORE(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELEASE)
#define ADD(place, amount) __atomic_fetch_add(&(place), amount, __ATOMIC_RELAXED)
#define SWAP_IF(place, expected, value) __sync_bool_compare_and_swap(&(place), expected, value)

static inline uint64_t now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * 1000000000u + (uint64_t)time.tv_nsec;
}

/* system.c */
const char *variable_in(char *const *environment, const char *name); /* NULL if it is not set */
uint64_t parse_number(const char **text);                            /* moves past the digits */
char *append_number(char *end, uint64_t number);                     /* gives the new end */
int open_to_read(const char *path);
bool read_text(const char *path, char *text, size_t size);

/* sandbox.c */
extern bool sandboxed;
bool confined(void); /* looks afresh, and sets `sandboxed` */

/* page.c */
struct settings {
    bool active;             /* false where the probe stays out */
    uint64_t owner;          /* the PID of `trimtab run`, or 0 for a job that the service finds by itself */
    uint64_t reflex_percent; /* the share of its time that a thread may wait for a CPU, or 0 for no reflex */
    uint64_t seccomp_level;  /* trimtab's own */
    bool limits_pools;       /* whether the rules or a person may limit BLAS pools */
};
const struct settings *settings(void);
void at_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void));
extern unsigned openmp_slots;
extern struct page *attached;
struct page *get_page(void); /* NULL where no agent can be reached */
uint64_t hash_name(uint64_t seed, const char *name); /* never 0 */
uint32_t checked(const struct page *, const command *);            /* 0 unless the agent wrote it */
uint32_t obey(const struct page *, const command *, uint64_t now); /* the same, and only under a lease */
struct slot *slot_for(struct page *, enum kind, const char *name, uint64_t offset);
struct variable *variable_for(struct page *, enum kind, const char *name);
void record(struct slot *, uint64_t ns);
void add_real(double *, double);

static inline void set_flag(uint64_t *flags, uint64_t flag, bool on) {
    if (on && !(LOAD(*flags) & flag))
        __atomic_fetch_or(flags, flag, __ATOMIC_RELEASE);
    else if (!on && LOAD(*flags) & flag)
        __atomic_fetch_and(flags, ~flag, __ATOMIC_RELEASE);
}

/* The same, for when no other thread can be at it: locked instructions are a third of a region's cost. */
static inline void record_alone(struct slot *slot, uint64_t ns) {
    slot->total_ns += ns;
    slot->squares += (double)ns * (double)ns;
    slot->min_ns = slot->min_ns && slot->min_ns < ns ? slot->min_ns : ns;
    slot->max_ns = slot->max_ns > ns ? slot->max_ns : ns;
    slot->count++;
}

/* objects.c */
struct object {
    uintptr_t base;
    const char *path;
    const void *dynamic, *segments;
    int segment_count;
};
bool object_at(const void *address, struct object *);
bool object_defining(const char *function, struct object *); /* the first after the probe */
bool while_loaded(const struct object *, void (*work)(void *), void *argument); /* false if it has gone */
void *object_function(const struct object *, const char *name);
void *object_variable(const struct object *, const char *name, size_t bytes);
void *following_function(const char *name); /* the first after the probe's own */
void *next_function(const char *name, const void *caller, const char *const *family);

/* redirect.c */
bool redirect(const struct object *, const char *name, void *replacement);

/* spin_counts.c: where a library keeps the length of its spin. Each gives NULL unless it is certain. */
uint64_t *gomp_spin_count(const struct object *, uint64_t **throttled, bool *brief);
uint32_t *openblas_timeout(const struct object *, const void *worker);

/* sites.c: what is known about one place that calls one wrapped function */
struct runtime {
    int (*max_threads)(void), (*level)(void), (*active_level)(void), (*max_active_levels)(void);
    int (*get_nested)(void);
    /* Only LLVM's has these. */
    int (*get_blocktime)(void), (*thread_number)(void *);
    void (*set_blocktime)(int), (*push_threads)(void *, int, int);
};
struct site {
    const void *address;
    const char *name;
    struct site *next;
    unsigned generation;
    void *real;
    struct slot *slot;
    struct spinner *spinner;
    struct asker *asker;
    union {
        struct runtime runtime;
        int (*type_size)(uintptr_t, int *);
        enum { OTHER_THREAD, OPENMP_WORKER, OPENBLAS_WORKER } thread;
        bool inside_mkl;
    };
};
extern unsigned generation; /* raised whenever what is known may have gone stale */
const struct site *site_at(const void *address, const char *name, void (*learn)(struct site *),
                           struct site *spare);

void *sibling_function(const struct object *caller, const char *name);

/* spin.c */
struct spinner *spinner_for(enum waiter, const void *address, void (*learn)(struct spinner *, const void *address));
void learn_gomp(struct spinner *, const void *function);
void learn_openblas(struct spinner *, const void *worker);
void learn_open_mpi(struct spinner *, const void *function);
bool spin_unwanted(struct page *, uint64_t now);
void set_spin(struct page *, struct spinner *, bool stop);
bool can_stop(const struct spinner *), is_stopped(const struct spinner *);
void follow_spin(struct page *, struct spinner *, uint64_t now); /* for a thread that is about to wait */
void publish_spin(struct page *, enum waiter, bool spins, bool stopped);
void refuse_spin(struct page *, enum refusal);
void restore_spins(void);

/* reflex.c */
#define CHECK_NS 20000000
struct watched {
    uint32_t tid;
    uint64_t at, ran_ns, waited_ns;
};
/* What one observer knows of the waits of a thread that hands out work, and of one of its workers. */
struct waits {
    struct watched leader, worker;
    uint64_t next_check;
    unsigned streak;
};
extern uint64_t crowded_until;
extern uint32_t openmp_worker;
bool trimtab_lives(struct page *);
void check_waits(struct page *, struct waits *, uint32_t leader, uint32_t worker);
void check_own_waits(struct page *, uint64_t now);

/* openblas.c */
void note_openblas(const void *work, uint32_t tid);
void release_pools(void);

/* blas_calls.c */
bool mkl_loaded(void);
struct asker *asker_at(const void *address); /* NULL unless it is in MKL or BLIS */
void note_blas_call(struct page *, struct asker *, unsigned team);
void note_blis_thread(struct asker *);

/* threads.c */
bool start_helper(void *(*work)(void *), pthread_t *);
void join_helper(pthread_t);
