/* Progress, regions, sensors and knobs for C and C++. There is nothing to link (but -ldl before glibc 2.34).
 * Outside `trimtab run` these do nothing, and a knob has its default. Any thread may call them. */
#ifndef TRIMTAB_H
#define TRIMTAB_H

#include <dlfcn.h>
#include <stdint.h>
#include <string.h>

/* Sets `function` to one of the probe's, or to null. It looks only once. */
#define TRIMTAB_FIND_(function, name)                                          \
    do {                                                                       \
        static void *cached;                                                   \
        void *found = __atomic_load_n(&cached, __ATOMIC_RELAXED);              \
        if (!found) {                                                          \
            found = dlsym(0 /* RTLD_DEFAULT */, "trimtab_probe_" name);        \
            found = found ? found : (void *)&cached;                           \
            __atomic_store_n(&cached, found, __ATOMIC_RELAXED);                \
        }                                                                      \
        found = found == (void *)&cached ? 0 : found;                          \
        memcpy(&function, &found, sizeof found);                               \
    } while (0)

/* This much more work is done, in any unit. Actions and knobs are judged by it. */
static inline void trimtab_progress(double amount) {
    void (*call)(double);
    TRIMTAB_FIND_(call, "progress");
    if (call)
        call(amount);
}

typedef struct {
    const char *name;
    uint64_t began;
} trimtab_region;

static inline trimtab_region trimtab_region_begin(const char *name) {
    uint64_t (*call)(void);
    TRIMTAB_FIND_(call, "begin");
    trimtab_region region = {name, call ? call() : 0};
    return region;
}

static inline void trimtab_region_end(trimtab_region region) {
    void (*call)(const char *, uint64_t);
    TRIMTAB_FIND_(call, "end");
    if (call)
        call(region.name, region.began);
}

/* The latest value of something, for the record and for the rules. */
static inline void trimtab_sensor(const char *name, double value) {
    void (*call)(const char *, double);
    TRIMTAB_FIND_(call, "sensor");
    if (call)
        call(name, value);
}

/* The general form of the two below. With `tuned` 0, only people and rules set the knob. */
static inline double trimtab_knob_of(const char *name, double fallback, double low, double high, int whole,
                                     int tuned, const char *choices) {
    double (*call)(const char *, double, double, double, int, int, const char *);
    TRIMTAB_FIND_(call, "knob");
    return call ? call(name, fallback, low, high, whole, tuned, choices) : fallback;
}

/* The value to use now, from `low` to `high`. Each must give a right answer. */
static inline long trimtab_knob(const char *name, long fallback, long low, long high) {
    return (long)trimtab_knob_of(name, (double)fallback, (double)low, (double)high, 1, 1, 0);
}

/* Which of some choices, written as "rows,columns,blocks", to use now. It counts from 0. */
static inline int trimtab_choice(const char *name, int fallback, const char *choices) {
    int last = 0;
    for (const char *comma = choices; (comma = strchr(comma, ',')); comma++)
        last++;
    return (int)trimtab_knob_of(name, fallback, 0, last, 1, 1, choices);
}

#endif
