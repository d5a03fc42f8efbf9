/* Which file a descriptor is, and the counts, windows and route of each file.
 *
 * A descriptor is identified at its first use, so nothing that opens files is wrapped. A file earns its place
 * in the page by being used. So the thousands of short processes of a build never make a page at all. */
#include "files.h"

#include <string.h>
#include <sys/stat.h>

#define CANDIDATES 1024
/* A descriptor may have been closed or moved unseen, so it is looked at again after this many calls. */
#define CHECK_CALLS 1024
/* A call is worth its bytes and so many more. A place has a price, which doubles as the places go. */
#define KERNEL_WORTH 32768
#define BUFFERED_WORTH 512
#define PRICE (8 * KERNEL_WORTH)
#define PLACES_A_PRICE 16
#define OTHER_CALLS_FOR_A_PAGE 4096
#define QUICK_NS 8000
/* A read has waited for storage if it took longer than this and a nanosecond a byte. */
#define STALL_NS 12000

struct candidate {
    uint64_t identity, worth;
    struct file *file;
    bool ignored;
    uint64_t spills[DIRECTIONS];
    struct tally tallies[LAYERS][DIRECTIONS];
};

struct descriptor descriptors[DESCRIPTORS];
unsigned epoch;
static struct candidate candidates[CANDIDATES];
static struct tally others[LAYERS][DIRECTIONS];
static uint64_t path_keys[FILES];
static struct descriptor *last_users[FILES];
static unsigned used;
static uint64_t files_opened;
static pid_t process;
PER_THREAD char this_thread;
PER_THREAD struct span signal_stack;

static void after_fork(void) {
    memset(others, 0, sizeof others);
    used = 0;
    files_opened = 0;
    process = epoch ? (pid_t)syscall(SYS_getpid) : 0;
    epoch += epoch > 0;
}

__attribute__((constructor)) static void begin_watching(void) {
    if (settings()->active && !sandboxed) {
        at_fork(NULL, NULL, after_fork);
        process = (pid_t)syscall(SYS_getpid);
        epoch = 1;
    }
}

/* A child of vfork shares this memory, but the page is not its to make. */
static struct page *own_page(void) {
    return LOAD(attached) || syscall(SYS_getpid) == process ? get_page() : NULL;
}

static int64_t position_of(int number) {
    int saved = errno;
    int64_t position = syscall(SYS_lseek, number, 0, SEEK_CUR);
    errno = saved;
    return position;
}

static uint64_t identify(int number) {
    static bool cleared;
    if (!cleared && !(cleared = !confined()))
        return 0;
    /* fstat would have NFS write the file out, and Lustre ask its servers. A birth tells reused inodes apart. */
    struct statx about;
    int flags = AT_EMPTY_PATH | AT_STATX_DONT_SYNC;
    if (syscall(SYS_statx, number, "", flags, STATX_TYPE | STATX_INO | STATX_BTIME, &about)) {
        struct stat plain; /* before Linux 4.11 */
        if (errno != ENOSYS || syscall(SYS_fstat, number, &plain))
            return 0;
        about = (struct statx){.stx_mode = plain.st_mode, .stx_ino = plain.st_ino, .stx_dev_minor = plain.st_dev};
    }
    if (!S_ISREG(about.stx_mode))
        return 0;
    uint64_t parts[] = {about.stx_dev_major, about.stx_dev_minor, about.stx_ino, about.stx_btime.tv_nsec, epoch};
    uint64_t hash = 0;
    for (unsigned i = 0; i < sizeof parts / sizeof *parts; i++)
        hash = (hash ^ hash >> 32 ^ parts[i]) * 0x9e3779b97f4a7c15u;
    return hash | 1;
}

static struct candidate *candidate_of(uint64_t identity) { return &candidates[(identity >> 40) % CANDIDATES]; }

void check_descriptor(struct descriptor *descriptor, int number) {
    int saved = errno;
    uint64_t identity = identify(number);
    bool same_number = descriptor->number == number;
    if (!same_number || descriptor->epoch != epoch || descriptor->identity != identity) {
        struct candidate *candidate = candidate_of(identity);
        bool seen = identity && candidate->identity == identity;
        *descriptor = (struct descriptor){
            .number = number, .epoch = epoch, .identity = seen && candidate->ignored ? 0 : identity,
            .dice = identity, .file = seen ? candidate->file : NULL, .positions = {UNKNOWN, UNKNOWN},
            .own_advice = same_number && descriptor->own_advice, .random = same_number && descriptor->random,
            .flags = UNKNOWN};
    }
    descriptor->positions[SYSTEM] = UNKNOWN;
    descriptor->until_check = CHECK_CALLS;
    errno = saved;
}

void forget_descriptor(int number) {
    struct descriptor *descriptor = known_descriptor(number);
    if (descriptor) {
        restore_readahead(descriptor);
        descriptor->own_advice = false;
        descriptor->epoch = 0;
    }
}

struct file *file_at(const char *path) {
    struct page *page = epoch ? own_page() : NULL;
    uint64_t key = hash_name(0, path);
    for (unsigned i = 0; page && i < LOAD(used) && i < FILES; i++)
        if (LOAD(path_keys[i]) == key && LOAD(page->files[i].ready))
            return &page->files[i];
    unsigned index;
    if (!page || LOAD(used) >= FILES || (index = ADD(used, 1)) >= FILES)
        return NULL;
    struct file *file = &page->files[index];
    memcpy(file->path, path, strnlen(path, PATH_BYTES - 1));
    STORE(path_keys[index], key);
    STORE(file->ready, 1);
    ADD(page->files_used, 1);
    return file;
}

static void add_tally(struct tally *sum, const struct tally *tally, uint64_t sign) {
    ADD(sum->calls, sign * tally->calls);
    ADD(sum->bytes, sign * tally->bytes);
    if (tally->ns)
        ADD(sum->ns, sign * tally->ns);
}

static void promote(struct candidate *candidate, int number) {
    char link[] = "/proc/thread-self/fd/0000000000", path[PATH_BYTES];
    append_number(strrchr(link, '/') + 1, (uint64_t)number);
    ssize_t length = syscall(SYS_readlinkat, AT_FDCWD, link, path, sizeof path - 1);
    path[length > 0 ? length : 0] = 0;
    bool stored = *path == '/' && strncmp(path, "/proc/", 6) && strncmp(path, "/sys/", 5) && strncmp(path, "/memfd:", 7);
    struct file *file = stored ? file_at(path) : NULL;
    candidate->ignored = !stored;
    candidate->worth = 0;
    if (stored && (!file || !SWAP_IF(candidate->file, NULL, file)))
        return;
    for (int direction = 0; direction < DIRECTIONS; direction++) {
        for (int layer = 0; layer < LAYERS; layer++) {
            add_tally(&others[layer][direction], &candidate->tallies[layer][direction], (uint64_t)-1);
            if (file)
                add_tally(&file->tallies[layer][direction], &candidate->tallies[layer][direction], 1);
        }
        if (file)
            ADD(file->spills[direction], candidate->spills[direction]);
    }
}

/* Until a file has a place, its calls count among the other files'. */
__attribute__((noinline)) static void count_other(struct descriptor *descriptor, enum layer layer,
                                                  enum direction direction, struct tally call, bool spilled) {
    int saved = errno;
    struct candidate *candidate = candidate_of(descriptor->identity);
    if (candidate->identity != descriptor->identity) {
        *candidate = (struct candidate){.identity = descriptor->identity};
        ADD(files_opened, 1);
    }
    add_tally(&others[layer][direction], &call, 1);
    add_tally(&candidate->tallies[layer][direction], &call, 1);
    candidate->spills[direction] += spilled;
    candidate->worth += (layer == SYSTEM || spilled ? KERNEL_WORTH : BUFFERED_WORTH) + call.bytes;
    unsigned places = LOAD(used);
    if (places < FILES && candidate->worth >= (uint64_t)PRICE << places / PLACES_A_PRICE)
        promote(candidate, descriptor->number);
    descriptor->file = candidate->file;
    if (candidate->ignored)
        descriptor->identity = 0;
    struct page *page = others[SYSTEM][direction].calls == OTHER_CALLS_FOR_A_PAGE ? own_page() : LOAD(attached);
    if (page) {
        memcpy(page->other_files, others, sizeof others);
        page->files_opened = files_opened;
    }
    errno = saved;
}

/* Keeps every window, then every second, then every fourth, so that those kept span the file's whole use. */
__attribute__((noinline)) static void keep_window(struct file *file, uint64_t windows) {
    uint64_t every = 1;
    while (windows > every * PAST_WINDOWS)
        every *= 2;
    if (windows % every)
        return;
    uint64_t place = windows / every - 1;
    for (int i = 0; every > 1 && place == PAST_WINDOWS / 2 && i < PAST_WINDOWS / 2; i++)
        memcpy(file->past[i], file->past[2 * i + 1], sizeof file->window);
    memcpy(file->past[place % PAST_WINDOWS], file->window, sizeof file->window);
}

/* The place of an access that gave none. A duplicate of the descriptor may have moved it. */
INLINE int64_t advance(struct descriptor *descriptor, unsigned index, enum layer layer, int64_t bytes) {
    int64_t position = descriptor->positions[layer];
    if (layer == SYSTEM && (position < 0 || last_users[index] != descriptor)) {
        last_users[index] = descriptor;
        position = position_of(descriptor->number) - bytes;
    }
    position = position < 0 ? 0 : position;
    descriptor->positions[layer] = (int64_t)((uint64_t)position + (uint64_t)bytes);
    return position;
}

INLINE void note_motion(struct page *page, unsigned index, struct descriptor *descriptor,
                               enum direction direction, struct motion *motion) {
    motion->last_run = descriptor->run;
    motion->last_run_end = descriptor->run_end;
    motion->jumped = motion->offset < descriptor->last || motion->offset >= descriptor->run_end + BLOCK;
    descriptor->last = motion->offset;
    descriptor->run_end = motion->end;
    if (motion->jumped) {
        descriptor->run = motion->offset;
        descriptor->step_number = direction == READ ? ++page->route_steps : 0;
    }
    uint64_t block = descriptor->run / BLOCK, blocks = (motion->end + BLOCK - 1) / BLOCK - block;
    if (descriptor->step_number && blocks <= 0xffff && page->route_steps - descriptor->step_number < ROUTE_STEPS)
        page->route[(descriptor->step_number - 1) % ROUTE_STEPS] =
            STEP_BLOCK(block) | blocks << 40 | (uint64_t)index << 56;
}

INLINE void count(struct call call, enum layer layer, enum direction direction, int64_t offset, int64_t bytes,
                  bool spilled) {
    struct descriptor *descriptor = call.descriptor;
    uint64_t ns = call.weight ? now_ns() - call.began : 0, size = bytes > 0 ? (uint64_t)bytes : 0;
    uint64_t seek_ns = layer == STDIO ? descriptor->seek_ns : 0;
    struct tally tally = {1, size, ns * call.weight + seek_ns};
    bool timed = (call.weight && (layer == SYSTEM || spilled)) || seek_ns;
    if (timed) {
        ns += seek_ns;
        descriptor->seek_ns = 0;
        descriptor->calm = ns > QUICK_NS ? 0 : descriptor->calm + (descriptor->calm < CALM_CALLS);
    }
    struct file *file = descriptor->file;
    struct page *page = LOAD(attached);
    unsigned index = file && page ? (unsigned)(((uintptr_t)file - (uintptr_t)page->files) / sizeof *file) : FILES;
    if (index >= FILES) {
        int64_t *position = &descriptor->positions[layer];
        *position = layer == SYSTEM ? UNKNOWN : (int64_t)((uint64_t)(*position < 0 ? 0 : *position) + size);
        count_other(descriptor, layer, direction, tally, spilled);
        return;
    }

    add_call(file, layer, direction, size, tally.ns);
    if (spilled)
        ADD(file->spills[direction], 1);
    if (!size)
        return;
    struct motion motion = {.timed = timed, .stalled = timed && direction == READ && ns > STALL_NS + size};
    if (call.weight) {
        ADD(page->file_calls, call.weight);
        ADD(page->file_bytes, size * call.weight);
    }
    if (motion.stalled) {
        ADD(file->stall_ns, tally.ns);
        ADD(page->file_stall_ns, tally.ns);
    }
    motion.offset = (uint64_t)(offset < 0 ? advance(descriptor, index, layer, bytes) : offset);
    motion.end = motion.offset + size;
    if (motion.end > file->extent)
        file->extent = motion.end;
    uint64_t accesses = file->accesses++, shown = motion.offset;
    if (layer == STDIO && descriptor->streak < WINDOW)
        descriptor->streak++;
    else if (layer == STDIO) { /* the calls that were only counted leave no gap */
        const struct access *last = &file->window[(accesses - 1) % WINDOW];
        shown = last->offset + last->size;
        descriptor->run_end = motion.offset;
    }
    file->window[accesses % WINDOW] = (struct access){shown, size >> 32 ? UINT32_MAX : (uint32_t)size, direction};
    if (accesses % WINDOW == WINDOW - 1)
        keep_window(file, accesses / WINDOW + 1);
    note_motion(page, index, descriptor, direction, &motion);
    if (descriptor->random || hinted(file))
        follow_hints(page, file, descriptor, direction, motion);
}

/* `offset` is UNKNOWN for a call that goes on from the last. `spilled` is for a stream's that reached the kernel. */
void count_call(struct call call, enum layer layer, enum direction direction, int64_t offset, int64_t bytes,
                bool spilled) {
    count(call, layer, direction, offset, bytes, spilled);
}

/* The commonest case, compiled without what it does not need. */
void count_untimed(struct descriptor *descriptor, enum direction direction, int64_t offset, int64_t bytes) {
    count((struct call){descriptor, 0, 0}, SYSTEM, direction, offset, bytes, false);
}

/* An fsync, or a stream's flush. Its time counts as writing. */
void count_flush(struct call call, enum layer layer) {
    struct tally tally = {0, 0, call.weight ? (now_ns() - call.began) * call.weight : 0};
    struct file *file = call.descriptor->file;
    if (!file) {
        count_other(call.descriptor, layer, WRITE, tally, layer == STDIO);
        return;
    }
    ADD(file->tallies[layer][WRITE].ns, tally.ns);
    ADD(*(layer == STDIO ? &file->spills[WRITE] : &file->syncs), 1);
}
