/* Finds the function that a caller would have reached, had the probe not been there.
 *
 * dlsym(RTLD_NEXT) is not enough. It misses a library that was loaded privately, as a wheel's libgomp is, and
 * with two runtimes loaded it may give the wrong one, which silently corrupts results. It also takes the
 * loader's lock, which a constructor that runs a parallel region holds. So the usual case, with one
 * candidate, is settled from the ELF tables alone. */
#include "probe.h"

#include <dlfcn.h>
#include <link.h>
#include <string.h>

static uintptr_t number(const struct object *object, ElfW(Sxword) tag) {
    for (const ElfW(Dyn) *entry = object->dynamic; entry && entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == tag)
            return entry->d_un.d_val;
    return 0;
}

/* The loader relocates these addresses in most objects, but not in all. */
static const void *table(const struct object *object, ElfW(Sxword) tag) {
    uintptr_t address = number(object, tag);
    return (const void *)(address && address < object->base ? object->base + address : address);
}

static struct object describe(const struct dl_phdr_info *info) {
    struct object object = {info->dlpi_addr, info->dlpi_name, NULL};
    for (int i = 0; i < info->dlpi_phnum; i++)
        if (info->dlpi_phdr[i].p_type == PT_DYNAMIC)
            object.dynamic = (const void *)(info->dlpi_addr + info->dlpi_phdr[i].p_vaddr);
    return object;
}

static bool holds(const struct dl_phdr_info *info, const void *address) {
    for (int i = 0; i < info->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &info->dlpi_phdr[i];
        if (segment->p_type == PT_LOAD && (uintptr_t)address - info->dlpi_addr - segment->p_vaddr < segment->p_memsz)
            return true;
    }
    return false;
}

struct search {
    const void *wanted;
    struct object *object;
    void *first;
    int count;
    bool past_probe;
};

static int match_address(struct dl_phdr_info *info, size_t size __attribute__((unused)), void *data) {
    struct search *search = data;
    if (!holds(info, search->wanted))
        return 0;
    *search->object = describe(info);
    return 1;
}

bool object_at(const void *address, struct object *object) {
    return dl_iterate_phdr(match_address, &(struct search){.wanted = address, .object = object});
}

static void *defined(const struct object *object, uint32_t index, const char *name) {
    const ElfW(Sym) *symbol = (const ElfW(Sym) *)table(object, DT_SYMTAB) + index;
    const char *strings = table(object, DT_STRTAB);
    bool found = symbol->st_shndx != SHN_UNDEF && ELF64_ST_TYPE(symbol->st_info) == STT_FUNC &&
                 !strcmp(strings + symbol->st_name, name);
    return found ? (void *)(object->base + symbol->st_value) : NULL;
}

void *object_function(const struct object *object, const char *name) {
    void *found = NULL;
    const uint32_t *gnu = table(object, DT_GNU_HASH), *classic = table(object, DT_HASH);
    if (gnu && gnu[0]) { /* buckets, first hashed symbol, Bloom words, shift; then those words, buckets, chains */
        uint32_t hash = 5381;
        for (const char *letter = name; *letter; letter++)
            hash = hash * 33 + (unsigned char)*letter;
        const uint32_t *buckets = gnu + 4 + gnu[2] * (sizeof(ElfW(Addr)) / 4), *chains = buckets + gnu[0];
        for (uint32_t i = buckets[hash % gnu[0]]; i && i >= gnu[1]; i++)
            if ((found = defined(object, i, name)) || chains[i - gnu[1]] & 1)
                break;
    } else if (classic) {
        for (uint32_t i = 1; i < classic[1] && !found; i++)
            found = defined(object, i, name);
    }
    return found;
}

static int count_candidates(struct dl_phdr_info *info, size_t size __attribute__((unused)), void *data) {
    struct search *search = data;
    struct object object = describe(info);
    void *function = search->past_probe ? object_function(&object, search->wanted) : NULL;
    if (function && !search->count++)
        search->first = function;
    search->past_probe |= holds(info, &generation);
    return 0;
}

static int find_candidate(struct dl_phdr_info *info, size_t size, void *data) {
    count_candidates(info, size, data);
    return ((struct search *)data)->count;
}

/* Unlike dlsym it never calls malloc, which may itself be reading a file as it starts. */
void *following_function(const char *name) {
    struct search search = {.wanted = name};
    dl_iterate_phdr(find_candidate, &search);
    return search.first;
}

/* Another of the caller's imports from the same family, if one is bound yet, and where it is bound. */
static const char *bound_import(const struct object *caller, const char *const *family, void **target) {
    static const ElfW(Sxword) tags[][2] = {{DT_JMPREL, DT_PLTRELSZ}, {DT_RELA, DT_RELASZ}};
    const ElfW(Sym) *symbols = table(caller, DT_SYMTAB);
    const char *strings = table(caller, DT_STRTAB);
    for (int t = 0; t < 2; t++) {
        const ElfW(Rela) *relocations = table(caller, tags[t][0]);
        for (size_t i = 0; i < number(caller, tags[t][1]) / sizeof *relocations; i++) {
            const char *name = strings + symbols[ELF64_R_SYM(relocations[i].r_info)].st_name;
            for (const char *const *prefix = family; *prefix; prefix++) {
                struct object probe, definer;
                if (strncmp(name, *prefix, strlen(*prefix)))
                    continue;
                memcpy(target, (const void *)(caller->base + relocations[i].r_offset), sizeof *target);
                if (object_at(*target, &definer) && object_function(&definer, name) == *target &&
                    object_at(&generation, &probe) && definer.base != probe.base)
                    return name;
            }
        }
    }
    return NULL;
}

void *next_function(const char *name, const void *address, const char *const *family) {
    struct search search = {.wanted = name};
    struct object caller, definer;
    dl_iterate_phdr(count_candidates, &search);
    if (search.count < 2 || !object_at(address, &caller))
        return search.first;

    void *function = NULL, *target;
    const char *import = bound_import(&caller, family, &target);
    if (import && target != dlsym(RTLD_NEXT, import) && object_at(target, &definer))
        function = object_function(&definer, name);
    /* Or else do as the loader would: the global scope, and then the caller's own libraries. */
    if (!function)
        function = dlsym(RTLD_NEXT, name);
    void *own = function || !caller.path[0] ? NULL : dlopen(caller.path, RTLD_LAZY | RTLD_NOLOAD);
    if (own) {
        function = dlsym(own, name);
        dlclose(own);
    }
    dlerror();
    return function ? function : search.first;
}
