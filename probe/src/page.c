/* Making the page, handing it to the agent, and writing in it. */
#include "probe.h"

#include <fcntl.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>

/* What pthread_atfork calls. musl lacks it, and there the probe stays out. */
extern int __register_atfork(void (*)(void), void (*)(void), void (*)(void), void *) __attribute__((weak));

unsigned openmp_slots;
struct page *attached;
static int tried;
static uint64_t slot_keys[SLOTS], variable_keys[VARIABLES];
static struct sockaddr_un agent = {.sun_family = AF_UNIX};

static void after_fork(void) {
    /* The region that forked still points into the page, so blank memory takes its place. */
    if (attached && !sandboxed) {
        syscall(SYS_mmap, attached, sizeof *attached, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED,
                -1L, 0L);
        memset(slot_keys, 0, sizeof slot_keys);
        memset(variable_keys, 0, sizeof variable_keys);
    }
    attached = NULL;
    tried = openmp_slots = 0;
    generation++;
}

void at_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void)) {
    if (__register_atfork)
        __register_atfork(before, in_parent, in_child, NULL);
}

static uint64_t number_in(const char *name) {
    const char *text = variable_in(environ, name);
    return text ? parse_number(&text) : 0;
}

/* Read on first need, since other libraries' constructors run before the probe's. TRIMTAB_PROBE is "OWNER:SOCKET". */
const struct settings *settings(void) {
    static struct settings given;
    static int begun;
    if (LOAD(begun) || !SWAP_IF(begun, 0, 1))
        return &given;
    int saved = errno;
    const char *text = __register_atfork && !getauxval(AT_SECURE) ? variable_in(environ, "TRIMTAB_PROBE") : NULL;
    uint64_t owner = text ? parse_number(&text) : 0;
    if (text && *text == ':' && strlen(text) <= sizeof agent.sun_path) {
        strcpy(agent.sun_path, text + 1);
        given.reflex_percent = number_in("TRIMTAB_REFLEX");
        given.seccomp_level = number_in("TRIMTAB_SECCOMP");
        given.limits_pools = number_in("TRIMTAB_LIMITS_POOLS");
        at_fork(NULL, NULL, after_fork);
        given.owner = owner;
        STORE(given.active, true);
    }
    errno = saved;
    return &given;
}

static bool send_descriptor(int line, int descriptor) {
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof descriptor)];
    } control = {.header = {.cmsg_len = CMSG_LEN(sizeof descriptor), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS}};
    memcpy(CMSG_DATA(&control.header), &descriptor, sizeof descriptor);
    uint64_t owner = settings()->owner;
    struct iovec body = {&owner, sizeof owner};
    struct msghdr message = {
        .msg_iov = &body, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
    return syscall(SYS_sendmsg, line, &message, MSG_NOSIGNAL) > 0;
}

/* It never waits: the socket holds the page until the agent is ready. The seals let the agent map it
 * without fear of SIGBUS. */
static struct page *attach(void) {
    struct page *page = MAP_FAILED;
    struct rlimit size; /* growing a file past this limit would raise SIGXFSZ */
    if (confined() || syscall(SYS_prlimit64, 0, RLIMIT_FSIZE, NULL, &size) || size.rlim_cur < sizeof *page)
        return NULL;
    int line = (int)syscall(SYS_socket, AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (line < 0)
        return NULL;
    bool connected = !syscall(SYS_connect, line, &agent, sizeof agent);
    int memory = connected ? (int)syscall(SYS_memfd_create, "trimtab-probe", MFD_CLOEXEC | MFD_ALLOW_SEALING) : -1;
    if (memory >= 0 && !syscall(SYS_ftruncate, memory, sizeof *page) &&
        !syscall(SYS_fcntl, memory, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL))
        page = (void *)syscall(SYS_mmap, NULL, sizeof *page, PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0L);
    if (page != MAP_FAILED) {
        page->version = PAGE_VERSION;
        syscall(SYS_prctl, PR_GET_NAME, page->program);
        if (!send_descriptor(line, memory)) {
            syscall(SYS_munmap, page, sizeof *page);
            page = MAP_FAILED;
        }
    }
    if (memory >= 0)
        syscall(SYS_close, memory);
    syscall(SYS_close, line);
    return page == MAP_FAILED ? NULL : page;
}

struct page *get_page(void) {
    if (!LOAD(tried) && settings()->active && SWAP_IF(tried, 0, 1)) {
        int saved = errno;
        STORE(attached, attach());
        ADD(generation, 1); /* other threads have passed through meanwhile */
        errno = saved;
    }
    return LOAD(sandboxed) ? NULL : LOAD(attached);
}

uint32_t checked(const struct page *page, const command *place) {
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
