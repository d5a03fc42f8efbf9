/* What the wrappers of file I/O share. They see each call's size and place, and never its data.
 *
 * They may run in a signal handler, so there is no lock and no malloc. Threads that share a descriptor race on
 * what is known about it. That can blur a pattern or waste a hint, and nothing else. */
#pragma once
#include "binding.h"

#include <fcntl.h>

#define INLINE static inline __attribute__((always_inline))
#define DESCRIPTORS 4096
#define UNKNOWN (-1)
#define BLOCK 4096u
#define STEP_BLOCK(step) ((step) & (((uint64_t)1 << 40) - 1))
#define STEP_BLOCKS(step) ((step) >> 40 & 0xffff)
/* The clock costs more than all the rest. So after this many quick calls running, one in ONE_IN is timed. */
#define CALM_CALLS 64
#define ONE_IN 32
#define SHARED 1

struct descriptor {
    int number, until_check;
    unsigned epoch, calm;
    uint64_t identity, dice;     /* no identity, for all but regular files */
    struct file *file;           /* none, until it has been used enough to earn a place */
    int64_t positions[MPI_IO];   /* the kernel's, and its stream's */
    uint64_t seek_ns;            /* a stream's seek often does the reading for the next call */
    uint64_t run, last, run_end; /* where the present run of accesses began, and its last one */
    uint64_t step_number;
    unsigned streak; /* a stream's accesses since its last seek. Past a window of them, most are only counted */
    /* hints.c */
    bool own_advice, random;
    int flags;
    int64_t stride;
    unsigned contiguous, heat, credit, ahead, cursor, issued;
    uint64_t dropped;
} __attribute__((aligned(64)));

struct call {
    struct descriptor *descriptor; /* none, if it is not counted */
    unsigned weight;               /* for how many calls its time stands; 0 if it is not timed */
    uint64_t began;
};

/* files.c */
#pragma GCC visibility push(hidden)
extern struct descriptor descriptors[DESCRIPTORS];
extern unsigned epoch; /* raised by fork, and 0 while files are left alone */
extern PER_THREAD char this_thread;
extern PER_THREAD struct span { uintptr_t start, bytes; } signal_stack;
void check_descriptor(struct descriptor *, int number);
void count_call(struct call, enum layer, enum direction, int64_t offset, int64_t bytes, bool spilled);
void count_untimed(struct descriptor *, enum direction, int64_t offset, int64_t bytes);
void count_flush(struct call, enum layer);
void forget_descriptor(int number);
struct file *file_at(const char *path);

/* hints.c */
struct motion {
    uint64_t offset, end;
    uint64_t last_run, last_run_end; /* before this access */
    bool jumped, timed, stalled;
};
void follow_hints(struct page *, struct file *, struct descriptor *, enum direction, struct motion);
void restore_readahead(struct descriptor *);
#pragma GCC visibility pop

static inline bool hinted(const struct file *file) {
    return LOAD(file->prefetch) | LOAD(file->no_readahead) | LOAD(file->drop_behind);
}

/* Locked instructions are spared while only one thread has used the file. */
INLINE void add_call(struct file *file, enum layer layer, enum direction direction, uint64_t bytes, uint64_t ns) {
    struct tally *sum = &file->tallies[layer][direction];
    uint64_t thread = LOAD(file->thread), self = (uintptr_t)&this_thread;
    if (thread == self) {
        sum->calls++;
        sum->bytes += bytes;
        sum->ns += ns;
        return;
    }
    if (thread != SHARED && (thread || !SWAP_IF(file->thread, 0, self)))
        STORE(file->thread, SHARED);
    ADD(sum->calls, 1);
    ADD(sum->bytes, bytes);
    if (ns)
        ADD(sum->ns, ns);
}

/* NULL if nothing is known about it. */
static inline struct descriptor *known_descriptor(int number) {
    struct descriptor *descriptor = &descriptors[(unsigned)number % DESCRIPTORS];
    return descriptor->number == number && descriptor->epoch ? descriptor : NULL;
}

/* A signal stack may have no room for more than the call itself, so calls from there are not counted. */
INLINE bool on_signal_stack(void) {
    return (uintptr_t)__builtin_frame_address(0) - signal_stack.start < signal_stack.bytes;
}

/* A call that is `buffered` is expected not to reach the kernel. */
INLINE struct call begin_call(int number, bool buffered) {
    struct descriptor *descriptor = &descriptors[(unsigned)number % DESCRIPTORS];
    if (number < 0 || !epoch || on_signal_stack())
        return (struct call){0};
    if (descriptor->number != number || descriptor->epoch != epoch || --descriptor->until_check <= 0)
        check_descriptor(descriptor, number);
    if (!descriptor->identity)
        return (struct call){0};
    unsigned weight = 1;
    if (buffered || descriptor->calm >= CALM_CALLS) {
        descriptor->dice = descriptor->dice * 6364136223846793005u + 1442695040888963407u; /* Knuth's */
        weight = (descriptor->dice >> 40) % ONE_IN ? 0 : ONE_IN;
    }
    return (struct call){descriptor, weight, weight ? now_ns() : 0};
}
