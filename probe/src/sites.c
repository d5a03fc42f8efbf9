/* A cache of call sites, with no lock and no malloc. Entries are never removed, only learned again. */
#include "binding.h"
#include "tables.h"

#define SITES 4096

unsigned generation = 1;
static struct site sites[SITES], *buckets[SITES];
static unsigned used;
static unsigned last_unload = 1; /* the generation that it began */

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
        site->spinner = spare->spinner;
        site->asker = spare->asker;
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

/* The function, from the library to which another of the caller's calls has been forwarded. */
void *sibling_function(const struct object *caller, const char *name) {
    for (unsigned i = 0; i < LOAD(used) && i < SITES; i++) {
        const struct site *site = &sites[i];
        struct object library;
        void *function;
        if (LOAD(site->generation) >= LOAD(last_unload) && segment_at(caller, PT_LOAD, site->address) &&
            object_at(site->real, &library) && (function = object_function(&library, name)))
            return function;
    }
    return NULL;
}

#ifdef WRAPS_LIBC
static int count_unloads(struct dl_phdr_info *info, size_t size __attribute__((unused)), void *count) {
    *(unsigned long long *)count = info->dlpi_subs;
    return 1;
}

/* Another library may be loaded where this one was. */
WRAP(ALWAYS, int, dlclose, (void *handle)) {
    unsigned long long before, after;
    dl_iterate_phdr(count_unloads, &before);
    int result = NEXT(dlclose)(handle);
    dl_iterate_phdr(count_unloads, &after);
    if (after != before)
        STORE(last_unload, ADD(generation, 1) + 1);
    return result;
}
BIND(dlclose, "GLIBC_2.34")
#endif
