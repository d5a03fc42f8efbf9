/* A cache of call sites, with no lock and no malloc. Entries are never removed, only learned again. */
#include "probe.h"

#include <dlfcn.h>
#include <errno.h>
#include <link.h>

#define SITES 4096

unsigned generation = 1;
static struct site sites[SITES], *buckets[SITES];
static unsigned used;

/* When the cache is full, the site is learned on every call, into `spare`. */
const struct site *site_at(const void *address, const char *name, void (*learn)(struct site *),
                           struct site *spare) {
    struct site **bucket = &buckets[((uintptr_t)address * 0x9e3779b97f4a7c15u >> 40) % SITES];
    struct site *site = LOAD(*bucket);
    while (site && (site->address != address || site->name != name))
        site = site->next;
    unsigned current = LOAD(generation);
    if (site && LOAD(site->generation) == current)
        return site;

    int saved = errno;
    *spare = (struct site){.address = address, .name = name, .generation = current};
    learn(spare);
    errno = saved;
    unsigned index;
    if (site) { /* any thread that still uses it has learned the same */
        site->real = spare->real;
        site->slot = spare->slot;
        site->runtime = spare->runtime;
        STORE(site->generation, current);
    } else if (LOAD(used) < SITES && (index = ADD(used, 1)) < SITES) {
        sites[index] = *spare;
        do
            sites[index].next = LOAD(*bucket);
        while (!SWAP_IF(*bucket, sites[index].next, &sites[index]));
    }
    return spare;
}

static int count_unloads(struct dl_phdr_info *info, size_t size __attribute__((unused)), void *count) {
    *(unsigned long long *)count = info->dlpi_subs;
    return 1;
}

/* Another library may be loaded where this one was. */
EXPORT int dlclose(void *handle) {
    static int (*real)(void *);
    unsigned long long before, after;
    if (!LOAD(real))
        STORE(real, (int (*)(void *))dlsym(RTLD_NEXT, "dlclose"));
    dl_iterate_phdr(count_unloads, &before);
    int result = real(handle);
    dl_iterate_phdr(count_unloads, &after);
    if (after != before)
        ADD(generation, 1);
    return result;
}
