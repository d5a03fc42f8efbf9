/* Follows the agent's hints. Each is a posix_fadvise, which changes what is cached and never what is read.
 *
 * They are given from inside the program's own calls, so they need no thread and no right to open the file. */
#include "files.h"

/* Prefetching cached data only costs. So it goes on for this many pieces after reads last stalled together. */
#define CREDIT 1024
#define HOT 3
#define MAX_HEAT 8
#define MAX_DEPTH 1024
#define MAX_PIECE_BYTES (4u << 20)
/* The lead builds up by degrees, so that a stride that soon ends wastes no more than it read. */
#define PIECES_A_STRIDE 2
#define PIECES_A_STEP 4
#define NEAR_STEPS 8
/* Read-ahead comes back at once after this many reads without a jump. */
#define SEQUENTIAL_READS 16
#define DROP_BYTES (8u << 20)
/* Written pages leave the cache only once they are clean, so each stretch is dropped this many times. */
#define DROP_TRIES 4

static void advise(const struct descriptor *descriptor, uint64_t offset, uint64_t bytes, int advice) {
#ifdef WRAPS_LIBC
    int saved = errno;
    syscall(SYS_fadvise64, descriptor->number, offset, bytes, advice);
    errno = saved;
#endif
}

static void prefetch(struct file *file, struct descriptor *descriptor, uint64_t offset, uint64_t bytes) {
    descriptor->credit -= descriptor->credit > 0;
    if (bytes && offset <= INT64_MAX) { /* no length would mean the whole file */
        advise(descriptor, offset, bytes < MAX_PIECE_BYTES ? bytes : MAX_PIECE_BYTES, POSIX_FADV_WILLNEED);
        file->prefetches++;
    }
}

static void follow_stride(struct file *file, struct descriptor *descriptor, const struct motion *motion,
                          unsigned depth) {
    uint64_t stride = motion->offset - motion->last_run;
    bool steady = (int64_t)stride == descriptor->stride;
    descriptor->stride = (int64_t)stride;
    descriptor->ahead = steady && descriptor->ahead ? descriptor->ahead - 1 : 0;
    for (int i = 0; steady && i < PIECES_A_STRIDE && descriptor->credit && descriptor->ahead < depth; i++)
        prefetch(file, descriptor, motion->offset + ++descriptor->ahead * stride,
                 motion->last_run_end - motion->last_run);
}

static void follow_forecast(struct file *file, struct descriptor *descriptor, const struct motion *motion,
                            unsigned depth, const step *steps) {
    uint64_t block = motion->offset / BLOCK, before = motion->last_run / BLOCK;
    unsigned at = descriptor->cursor, near = at + NEAR_STEPS;
    while (at < near && at < FORECAST_STEPS && STEP_BLOCK(steps[at]) != block)
        at++;
    if (at >= near || at >= FORECAST_STEPS) { /* the program has strayed, or the forecast is a new one */
        for (at = 1; at < FORECAST_STEPS && (STEP_BLOCK(steps[at]) != block || STEP_BLOCK(steps[at - 1]) != before); at++)
            if (!steps[at])
                return;
        descriptor->issued = 0;
    }
    descriptor->cursor = ++at;
    unsigned next = descriptor->issued > at ? descriptor->issued : at;
    for (int i = 0; i < PIECES_A_STEP && next < at + depth && next < FORECAST_STEPS && steps[next]; i++, next++)
        prefetch(file, descriptor, STEP_BLOCK(steps[next]) * BLOCK, STEP_BLOCKS(steps[next]) * BLOCK);
    descriptor->issued = next;
}

static void prefetch_ahead(struct page *page, struct file *file, struct descriptor *descriptor,
                           const struct motion *motion, uint32_t order) {
    unsigned depth = (order & 0xffff) < MAX_DEPTH ? order & 0xffff : MAX_DEPTH, forecast = order >> 16;
    if (motion->stalled)
        descriptor->heat += descriptor->heat < MAX_HEAT ? 2 : 0;
    else if (motion->timed && motion->jumped)
        descriptor->heat -= descriptor->heat > 0;
    if (descriptor->heat >= HOT)
        descriptor->credit = CREDIT;
    if (!motion->jumped)
        return;
    if (!forecast)
        follow_stride(file, descriptor, motion, depth);
    else if (descriptor->credit)
        follow_forecast(file, descriptor, motion, depth, page->forecasts[(forecast - 1) % FORECASTS]);
}

void restore_readahead(struct descriptor *descriptor) {
    if (descriptor->random)
        advise(descriptor, 0, 0, POSIX_FADV_NORMAL);
    descriptor->random = false;
}

static void drop_behind(struct file *file, struct descriptor *descriptor, uint64_t end) {
    uint64_t behind = end - descriptor->run;
    if (behind < 2 * DROP_BYTES || end - descriptor->dropped < DROP_BYTES)
        return;
    behind = behind < (DROP_TRIES + 1) * DROP_BYTES ? behind : (DROP_TRIES + 1) * DROP_BYTES;
    advise(descriptor, end - behind, behind - DROP_BYTES, POSIX_FADV_DONTNEED);
    descriptor->dropped = end;
    file->drops++;
}

void follow_hints(struct page *page, struct file *file, struct descriptor *descriptor, enum direction direction,
                  struct motion motion) {
    if (descriptor->flags == UNKNOWN) {
        int saved = errno;
        descriptor->flags = (int)syscall(SYS_fcntl, descriptor->number, F_GETFL);
        errno = saved;
    }
    if (descriptor->flags & O_DIRECT) /* it does not use the cache */
        return;
    struct timespec time; /* a lease counts in tenths of a second, and this clock costs a sixth of the fine one */
    clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
    uint64_t now = (uint64_t)time.tv_sec * 1000000000u + (uint64_t)time.tv_nsec;
    if (obey(page, &file->drop_behind, now))
        drop_behind(file, descriptor, motion.end);
    if (direction == WRITE)
        return;

    uint32_t order = obey(page, &file->prefetch, now);
    if (order)
        prefetch_ahead(page, file, descriptor, &motion, order);
    descriptor->contiguous = motion.jumped ? 0 : descriptor->contiguous + (descriptor->contiguous < SEQUENTIAL_READS);
    if (descriptor->own_advice || descriptor->contiguous >= SEQUENTIAL_READS || !obey(page, &file->no_readahead, now))
        restore_readahead(descriptor);
    else if (!descriptor->random && motion.jumped) {
        advise(descriptor, 0, 0, POSIX_FADV_RANDOM);
        descriptor->random = true;
        file->unprefetched++;
    }
}
