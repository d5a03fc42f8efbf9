/* What the openblas files share. */
#pragma once
#include "probe.h"

#define POOLS 4 /* NumPy's and SciPy's wheels bring one each */

/* One copy of OpenBLAS. */
struct pool {
    const void *work; /* what its workers run */
    struct object library;
    bool ready;

    uint32_t leader, worker;
    struct waits waits;
    uint64_t used_at;
    struct spinner *spinner;
    bool counted;

    int *count; /* the threads that it uses now */
    int (*get)(void);
    void (*set)(int);
    char getter[48], setter[48];
    bool locked, redirected, set_unseen;
    int own, given; /* the program's own count, and the probe's in its place, or 0 */
    /* The program has read the probe's count `shown` in place of `hidden`, and may mean to set it back later. */
    int shown, hidden;
    bool in_block, read_in_block;
    uint64_t held_until;
};
extern struct pool pools[POOLS];

void keep_helper(void);
void learn_count(struct pool *);
bool limit_pool(struct page *, struct pool *, unsigned threads); /* 0 for no limit; gives whether it is limited */
void count_calls(struct pool *);
void publish_calls(struct page *);
void free_pool(struct pool *);
