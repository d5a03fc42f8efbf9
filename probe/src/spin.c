/* Stops and restores a library's spin-waiting, by writing the word that sets its length. The arithmetic and the
 * number of threads stay as they are. */
#include "probe.h"

#define SPINNERS 16
/* Some microseconds. With none, barriers that are a moment apart each cost a sleep, and GROMACS is 1.6 times slower. */
#define GOMP_BRIEF_SPINS 300
#define OPENBLAS_LEAST_CYCLES 16 /* what OPENBLAS_THREAD_TIMEOUT=4 gives */

struct word {
    void *place; /* NULL if there is none */
    size_t bytes;
    uint64_t quiet, own;
};

/* A library whose threads spin while they wait. */
struct spinner {
    enum waiter waiter;
    struct object library;
    struct word words[2];
    enum refusal refusal;
    uint64_t throttled_spins; /* libgomp's own, while its full count stands in for it; or else 0 */
    bool ready, stopped, busy;
};

static struct spinner spinners[SPINNERS];
static const void *keys[SPINNERS];

static uint64_t read_word(const struct word *word) {
    return word->bytes == 8 ? LOAD(*(uint64_t *)word->place)
           : word->bytes == 4 ? LOAD(*(uint32_t *)word->place)
                              : LOAD(*(uint8_t *)word->place);
}

static void write_word(const struct word *word, uint64_t value) {
    if (word->bytes == 8)
        STORE(*(uint64_t *)word->place, value);
    else if (word->bytes == 4)
        STORE(*(uint32_t *)word->place, (uint32_t)value);
    else
        STORE(*(uint8_t *)word->place, (uint8_t)value);
}

static void stop_words(void *argument) {
    struct spinner *spinner = argument;
    for (struct word *word = spinner->words; word < spinner->words + 2 && word->place; word++) {
        word->own = read_word(word);
        write_word(word, word->quiet);
    }
}

static void restore_words(void *argument) {
    struct spinner *spinner = argument;
    for (struct word *word = spinner->words; word < spinner->words + 2 && word->place; word++)
        if (read_word(word) == word->quiet) /* or else the library has set its own since */
            write_word(word, word->own);
}

/* libgomp hardly spins if it began with fewer CPUs than threads, even once they have been moved apart. */
static void swap_throttle(void *argument) {
    struct spinner *spinner = argument;
    uint64_t own = spinner->throttled_spins;
    STORE(spinner->throttled_spins, own ? 0 : read_word(&spinner->words[1]));
    write_word(&spinner->words[1], own ? own : read_word(&spinner->words[0]));
}

static void set_throttle(struct spinner *spinner, bool lifted) {
    if (lifted == (LOAD(spinner->throttled_spins) != 0) || !spinner->words[1].place || !SWAP_IF(spinner->busy, false, true))
        return;
    if (!LOAD(spinner->stopped) && read_word(&spinner->words[1]))
        while_loaded(&spinner->library, swap_throttle, spinner);
    STORE(spinner->busy, false);
}

static void add_word(struct spinner *spinner, void *place, size_t bytes, uint64_t quiet) {
    struct word *word = &spinner->words[spinner->words[0].place != NULL];
    *word = (struct word){place, bytes, quiet, 0};
    word->own = read_word(word);
}

void learn_gomp(struct spinner *spinner, const void *function __attribute__((unused))) {
    uint64_t *throttled;
    bool brief;
    uint64_t *count = gomp_spin_count(&spinner->library, &throttled, &brief);
    if (brief)
        return;
    if (!count) {
        spinner->refusal = COUNT_UNKNOWN;
        return;
    }
    add_word(spinner, count, sizeof *count, GOMP_BRIEF_SPINS);
    if (throttled)
        add_word(spinner, throttled, sizeof *throttled, *throttled < GOMP_BRIEF_SPINS ? *throttled : GOMP_BRIEF_SPINS);
}

void learn_openblas(struct spinner *spinner, const void *worker) {
    uint32_t *timeout = openblas_timeout(&spinner->library, worker);
    if (!timeout)
        spinner->refusal = TIMEOUT_UNKNOWN;
    else if (*timeout > OPENBLAS_LEAST_CYCLES)
        add_word(spinner, timeout, sizeof *timeout, OPENBLAS_LEAST_CYCLES);
}

/* This is what the parameter mpi_yield_when_idle sets. */
void learn_open_mpi(struct spinner *spinner, const void *function __attribute__((unused))) {
    bool *yields = object_variable(&spinner->library, "opal_progress_yield_when_idle", sizeof *yields);
    if (yields && !*yields)
        add_word(spinner, yields, sizeof *yields, true);
}

/* Of the library that holds the address. NULL if there is none, or no room. */
struct spinner *spinner_for(enum waiter waiter, const void *address, void (*learn)(struct spinner *, const void *)) {
    struct object library;
    if (!address || !object_at(address, &library))
        return NULL;
    for (unsigned i = 0; i < SPINNERS; i++) {
        struct spinner *spinner = &spinners[i];
        if (!LOAD(keys[i]) && SWAP_IF(keys[i], NULL, library.dynamic)) {
            spinner->waiter = waiter;
            spinner->library = library;
            learn(spinner, address);
            STORE(spinner->ready, true);
        }
        if (LOAD(keys[i]) == library.dynamic)
            return spinner;
    }
    return NULL;
}

bool spin_unwanted(struct page *page, uint64_t now) {
    uint32_t order = LOAD(page->stop_spin) ? checked(page, &page->stop_spin) : BY_REFLEX;
    if (order == KEEP_SPIN)
        return false;
    return now < LOAD(crowded_until) || (order == STOP_SPIN && obey(page, &page->stop_spin, now));
}

void publish_spin(struct page *page, enum waiter waiter, bool spins, bool stopped) {
    set_flag(&page->spinners, waiter, spins);
    set_flag(&page->stopped, waiter, stopped);
}

void refuse_spin(struct page *page, enum refusal refusal) {
    if (LOAD(page->spin_refusal) != refusal)
        STORE(page->spin_refusal, refusal);
}

bool can_stop(const struct spinner *spinner) { return spinner && LOAD(spinner->ready) && spinner->words[0].place; }

bool is_stopped(const struct spinner *spinner) { return spinner && LOAD(spinner->stopped); }

void set_spin(struct page *page, struct spinner *spinner, bool stop) {
    if (!can_stop(spinner)) {
        if (spinner->refusal)
            refuse_spin(page, spinner->refusal);
    } else if (stop != LOAD(spinner->stopped) && SWAP_IF(spinner->busy, false, true)) {
        bool loaded = while_loaded(&spinner->library, stop ? stop_words : restore_words, spinner);
        STORE(spinner->stopped, stop && loaded);
        STORE(spinner->busy, false);
    }
}

void follow_spin(struct page *page, struct spinner *spinner, uint64_t now) {
    if (can_stop(spinner))
        check_own_waits(page, now);
    set_spin(page, spinner, spin_unwanted(page, now));
    if (can_stop(spinner))
        set_throttle(spinner, LOAD(page->own_cpus) && obey(page, &page->own_cpus, now));
    publish_spin(page, spinner->waiter, can_stop(spinner), is_stopped(spinner));
}

void restore_spins(void) {
    for (struct spinner *spinner = spinners; spinner < spinners + SPINNERS; spinner++) {
        if (LOAD(spinner->stopped)) {
            while_loaded(&spinner->library, restore_words, spinner);
            STORE(spinner->stopped, false);
        }
        set_throttle(spinner, false);
    }
    if (LOAD(attached))
        publish_spin(attached, OPENMP_TEAM | OPENBLAS_POOL | MPI_RANK, false, false);
}

/* A forked child keeps a stopped spin until it first checks, since its workers start in the same crowd. */
static void after_fork(void) {
    for (unsigned i = 0; i < SPINNERS; i++)
        if (spinners[i].busy)
            spinners[i].busy = false;
}

__attribute__((constructor)) static void prepare(void) { at_fork(NULL, NULL, after_fork); }
