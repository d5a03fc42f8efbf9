/* What the probe's files share. When in doubt, every wrapper passes its call through unchanged. */
#pragma once
#define _GNU_SOURCE
#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <time.h>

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

/* page.c */
extern unsigned openmp_slots;
extern struct page *attached;
struct page *get_page(void); /* NULL where no agent can be reached */
uint64_t hash_name(uint64_t seed, const char *name); /* never 0 */
uint32_t obey(const struct page *, const command *, uint64_t now); /* 0 unless it is in force */
struct slot *slot_for(struct page *, enum kind, const char *name, uint64_t offset);
struct variable *variable_for(struct page *, enum kind, const char *name);
void record(struct slot *, uint64_t ns);
void add_real(double *, double);

/* The same, for when no other thread can be at it: locked instructions are a third of a region's cost. */
static inline void record_alone(struct slot *slot, uint64_t ns) {
    slot->total_ns += ns;
    slot->squares += (double)ns * (double)ns;
    slot->min_ns = slot->min_ns && slot->min_ns < ns ? slot->min_ns : ns;
    slot->max_ns = slot->max_ns > ns ? slot->max_ns : ns;
    slot->count++;
}

bool start_helper(void *(*work)(void *), void *argument, size_t stack_bytes, pthread_t *);

/* objects.c */
struct object {
    uintptr_t base;
    const char *path;
    const void *dynamic;
};
bool object_at(const void *address, struct object *);
void *object_function(const struct object *, const char *name);
void *following_function(const char *name); /* the first after the probe's own */
void *next_function(const char *name, const void *caller, const char *const *family);

/* sites.c: what is known about one place that calls one wrapped function */
struct runtime {
    int (*max_threads)(void), (*level)(void), (*processors)(void);
    void (*parallel)(void (*)(void *), void *, unsigned, unsigned), (*set_dynamic)(int);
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
    union {
        struct runtime runtime;
        int (*type_size)(uintptr_t, int *);
        bool blas;
    };
};
extern unsigned generation; /* raised whenever what is known may have gone stale */
const struct site *site_at(const void *address, const char *name, void (*learn)(struct site *),
                           struct site *spare);

/* spin.c */
void follow_spin(struct page *, const struct runtime *, uint32_t stop);
