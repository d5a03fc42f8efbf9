/* Making the page, handing it to the agent, and writing in it. */
#include "probe.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

unsigned openmp_slots;
struct page *attached;
static int tried;
static uint64_t slot_keys[SLOTS], variable_keys[VARIABLES];
static uint64_t owner;
static struct sockaddr_un agent = {.sun_family = AF_UNIX};

static void after_fork(void) {
    /* The region that forked still points into the page, so blank memory takes its place. */
    if (attached) {
        mmap(attached, sizeof *attached, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
        memset(slot_keys, 0, sizeof slot_keys);
        memset(variable_keys, 0, sizeof variable_keys);
    }
    attached = NULL;
    tried = openmp_slots = 0;
    generation++;
}

/* TRIMTAB_PROBE is "OWNER:SOCKET", with the PID of the `trimtab run` that the job belongs to. */
__attribute__((constructor)) static void read_address(void) {
    int saved = errno;
    char *rest, *text = secure_getenv("TRIMTAB_PROBE");
    if (text && (owner = strtoull(text, &rest, 10)) && *rest == ':' && strlen(rest) <= sizeof agent.sun_path) {
        strcpy(agent.sun_path, rest + 1);
        pthread_atfork(NULL, NULL, after_fork);
        generation++; /* another library's constructor may have come first */
    }
    errno = saved;
}

static bool send_descriptor(int line, int descriptor) {
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof descriptor)];
    } control = {.header = {.cmsg_len = CMSG_LEN(sizeof descriptor), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS}};
    memcpy(CMSG_DATA(&control.header), &descriptor, sizeof descriptor);
    struct iovec body = {&owner, sizeof owner};
    struct msghdr message = {
        .msg_iov = &body, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
    return sendmsg(line, &message, MSG_NOSIGNAL) > 0;
}

/* It never waits: the socket holds the page until the agent is ready. The seals let the agent map it
 * without fear of SIGBUS. */
static struct page *attach(void) {
    struct page *page = MAP_FAILED;
    struct rlimit size; /* growing a file past this limit would raise SIGXFSZ */
    if (getrlimit(RLIMIT_FSIZE, &size) || size.rlim_cur < sizeof *page)
        return NULL;
    int memory = -1, line = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (line >= 0 && !connect(line, (struct sockaddr *)&agent, sizeof agent) &&
        (memory = memfd_create("trimtab-probe", MFD_CLOEXEC | MFD_ALLOW_SEALING)) >= 0 &&
        !ftruncate(memory, sizeof *page) && !fcntl(memory, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL))
        page = mmap(NULL, sizeof *page, PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0);
    if (page != MAP_FAILED) {
        page->version = PAGE_VERSION;
        prctl(PR_GET_NAME, page->program);
        if (!send_descriptor(line, memory)) {
            munmap(page, sizeof *page);
            page = MAP_FAILED;
        }
    }
    close(memory);
    close(line);
    return page == MAP_FAILED ? NULL : page;
}

struct page *get_page(void) {
    if (!LOAD(tried) && agent.sun_path[0] && SWAP_IF(tried, 0, 1)) {
        int saved = errno, cancel;
        pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel);
        STORE(attached, attach());
        ADD(generation, 1); /* other threads have passed through meanwhile */
        pthread_setcancelstate(cancel, NULL);
        errno = saved;
    }
    return LOAD(attached);
}

static uint32_t checked(const struct page *page, const command *place) {
    uint64_t word = LOAD(*place), offset = (uint64_t)((const char *)place - (const char *)page);
    uint32_t value = (uint32_t)word;
    return word >> 32 == ((offset << 32 | value) * 0x9e3779b97f4a7c15u) >> 32 ? value : 0;
}

uint32_t obey(const struct page *page, const command *place, uint64_t now) {
    uint32_t value = checked(page, place);
    return value && now / 100000000u < checked(page, &page->lease) ? value : 0;
}

uint64_t hash_name(uint64_t hash, const char *name) {
    for (; *name; name++)
        hash = (hash ^ (unsigned char)*name) * 0x100000001b3u; /* FNV-1a */
    return hash | 1;
}

/* The place of a name in a table of hashes, or -1 if the table is full. */
static int claim(uint64_t *keys, unsigned size, uint64_t seed, const char *name, bool *fresh) {
    uint64_t hash = hash_name(seed, name);
    for (unsigned step = 0; step < size; step++) {
        unsigned index = (unsigned)((hash >> 24) + step) % size;
        *fresh = !LOAD(keys[index]) && SWAP_IF(keys[index], 0, hash);
        if (LOAD(keys[index]) == hash)
            return (int)index;
    }
    return -1;
}

struct slot *slot_for(struct page *page, enum kind kind, const char *name, uint64_t offset) {
    bool fresh;
    int index = claim(slot_keys, SLOTS, (offset * 8 + kind) * 0x9e3779b97f4a7c15u, name, &fresh);
    if (kind == OPENMP && (fresh || index < 0))
        ADD(openmp_slots, 1);
    if (index < 0) {
        STORE(page->overflowed, 1);
        return NULL;
    }
    struct slot *slot = &page->slots[index];
    if (fresh) {
        size_t length = strlen(name), kept = length < NAME_BYTES ? length : NAME_BYTES - 1;
        memcpy(page->names[index], name + length - kept, kept); /* a path's end says the most */
        slot->offset = offset;
        STORE(slot->kind, kind);
        ADD(page->slots_used, 1);
    }
    return slot;
}

struct variable *variable_for(struct page *page, enum kind kind, const char *name) {
    bool fresh;
    int index = claim(variable_keys, VARIABLES, kind * 0x9e3779b97f4a7c15u, name, &fresh);
    if (index < 0) {
        STORE(page->overflowed, 1);
        return NULL;
    }
    struct variable *variable = &page->variables[index];
    if (fresh) {
        memcpy(variable->name, name, strnlen(name, sizeof variable->name - 1));
        ADD(page->variables_used, 1);
    }
    return variable;
}

void add_real(double *place, double amount) {
    double before = *(volatile double *)place, after;
    do
        after = before + amount;
    while (!__atomic_compare_exchange(place, &before, &after, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
}

void record(struct slot *slot, uint64_t ns) {
    ADD(slot->total_ns, ns);
    add_real(&slot->squares, (double)ns * (double)ns);
    for (uint64_t least; (!(least = LOAD(slot->min_ns)) || ns < least) && !SWAP_IF(slot->min_ns, least, ns);) {}
    for (uint64_t most; ns > (most = LOAD(slot->max_ns)) && !SWAP_IF(slot->max_ns, most, ns);) {}
    ADD(slot->count, 1);
}

/* A thread that none of the program's signals can land on. */
bool start_helper(void *(*work)(void *), void *argument, size_t stack_bytes, pthread_t *thread) {
    int saved = errno;
    sigset_t all, before;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    if (stack_bytes)
        pthread_attr_setstacksize(&attributes, stack_bytes);
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool started = !pthread_create(thread, &attributes, work, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    errno = saved;
    return started;
}

/* A program built with AddressSanitizer would otherwise refuse to start behind a preloaded library. */
EXPORT const char *__asan_default_options(void) { return "verify_asan_link_order=0"; }
