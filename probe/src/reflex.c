/* Sees by itself that the process is crowded, so that a spin stops before the agent has loaded or been scheduled.
 *
 * The sign is the share of its time that a thread waits for a CPU. A reflex lasts while the sign does, and only
 * while trimtab lives. */
#include "probe.h"

#include <string.h>

#define STREAK 2           /* checks in a row, so that a passing neighbour changes nothing */
#define LONE_STREAK 6      /* the same where only one of the two threads waits, as it does beside trimtab itself */
#define LINGER_NS 200000000

uint64_t crowded_until;
uint32_t openmp_worker; /* the latest that was started */
static PER_THREAD struct waits own_waits;

/* The percentage of the time since its last check. */
static uint64_t waiting(struct watched *thread, uint32_t tid, uint64_t now) {
    char path[48] = "/proc/self/task/", text[80];
    struct watched before = *thread;
    strcpy(append_number(path + strlen(path), tid), "/schedstat");
    *thread = (struct watched){0};
    if (!tid || !read_text(path, text, sizeof text))
        return 0;
    const char *cursor = text;
    thread->tid = tid;
    thread->at = now;
    thread->ran_ns = parse_number(&cursor);
    thread->waited_ns = parse_number(&cursor);
    if (before.tid != tid || now <= before.at || thread->waited_ns < before.waited_ns)
        return 0;
    return 100 * (thread->waited_ns - before.waited_ns) / (now - before.at);
}

static bool alive(uint64_t pid) {
    char path[48] = "/proc/", text[64];
    strcpy(append_number(path + strlen(path), pid), "/stat");
    if (!read_text(path, text, sizeof text)) /* hidepid hides another user's */
        return !syscall(SYS_kill, pid, 0) || errno == EPERM;
    const char *name_end = strrchr(text, ')');
    return name_end && name_end[1] && name_end[2] != 'Z';
}

bool trimtab_lives(struct page *page) {
    uint32_t agent = checked(page, &page->agent);
    uint64_t owner = settings()->owner;
    return (owner || agent) && (!owner || alive(owner)) && (!agent || alive(agent));
}

static bool armed(struct page *page) {
    return settings()->reflex_percent && checked(page, &page->stop_spin) != KEEP_SPIN;
}

static void set_off(struct page *page, uint64_t now) {
    uint64_t until = LOAD(crowded_until);
    if (until > now + LINGER_NS * 3 / 4 || !trimtab_lives(page))
        return;
    if (until <= now || !LOAD(page->reflex_began))
        STORE(page->reflex_began, now);
    STORE(page->reflex_until, now + LINGER_NS);
    STORE(crowded_until, now + LINGER_NS);
}

/* A leader's waits count only while its worker is in use. */
void check_waits(struct page *page, struct waits *waits, uint32_t leader, uint32_t worker) {
    int saved = errno;
    uint64_t now = now_ns(), worker_had_run = waits->worker.ran_ns, most = settings()->reflex_percent;
    bool worker_waits = waiting(&waits->worker, worker, now) > most, own = waits == &own_waits;
    bool leader_waits = (own || waits->worker.ran_ns != worker_had_run) && waiting(&waits->leader, leader, now) > most;
    bool crowded = worker_waits || leader_waits, both = leader_waits && (worker_waits || !worker);
    waits->streak = crowded ? waits->streak + 1 : 0;
    /* Until the agent has loaded, that loading is the likeliest thing in one thread's way. */
    bool lasting = both ? waits->streak >= STREAK : waits->streak >= LONE_STREAK && LOAD(page->agent);
    if (armed(page) && (lasting || (crowded && now < LOAD(crowded_until))))
        set_off(page, now);
    errno = saved;
}

/* For a thread that is about to wait for others. */
void check_own_waits(struct page *page, uint64_t now) {
    if (now < own_waits.next_check)
        return;
    own_waits.next_check = now + CHECK_NS;
    if (armed(page))
        check_waits(page, &own_waits, (uint32_t)syscall(SYS_gettid), LOAD(openmp_worker));
}
