/* Finds the function that a caller would have reached, had the probe not been there.
 *
 * dlsym(RTLD_NEXT) is not enough. It misses a library that was loaded privately, as a wheel's libgomp is, and
 * with two runtimes loaded it may give the wrong one, which silently corrupts results. It also takes the
 * loader's lock, which a constructor that runs a parallel region holds, and it clears the program's dlerror. So
 * the answer comes from the ELF tables. */
#include "tables.h"

#include <dlfcn.h>
#include <string.h>

#define HIDDEN_VERSION 0x8000

uintptr_t dynamic_number(const struct object *object, ElfW(Sxword) tag) {
    for (const ElfW(Dyn) *entry = object->dynamic; entry && entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == tag)
            return entry->d_un.d_val;
    return 0;
}

/* The loader relocates these addresses in most objects, but not in all. */
const void *dynamic_table(const struct object *object, ElfW(Sxword) tag) {
    uintptr_t address = dynamic_number(object, tag);
    return (const void *)(address && address < object->base ? object->base + address : address);
}

struct object describe(const struct dl_phdr_info *info) {
    struct object object = {info->dlpi_addr, info->dlpi_name, NULL, info->dlpi_phdr, info->dlpi_phnum};
    for (int i = 0; i < info->dlpi_phnum; i++)
        if (info->dlpi_phdr[i].p_type == PT_DYNAMIC)
            object.dynamic = (const void *)(info->dlpi_addr + info->dlpi_phdr[i].p_vaddr);
    return object;
}

const ElfW(Phdr) *segment_at(const struct object *object, ElfW(Word) type, const void *address) {
    const ElfW(Phdr) *segment = object->segments;
    for (int i = 0; i < object->segment_count; i++, segment++)
        if (segment->p_type == type && (uintptr_t)address - object->base - segment->p_vaddr < segment->p_memsz)
            return segment;
    return NULL;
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
    struct object object = describe(info);
    if (!segment_at(&object, PT_LOAD, search->wanted))
        return 0;
    *search->object = object;
    return 1;
}

bool object_at(const void *address, struct object *object) {
    return dl_iterate_phdr(match_address, &(struct search){.wanted = address, .object = object});
}

struct guarded {
    const struct object *object;
    void (*work)(void *);
    void *argument;
};

static int work_if_same(struct dl_phdr_info *info, size_t size __attribute__((unused)), void *data) {
    struct guarded *guarded = data;
    const struct object *object = guarded->object;
    if (info->dlpi_addr != object->base || info->dlpi_phdr != object->segments ||
        describe(info).dynamic != object->dynamic)
        return 0;
    if (guarded->work)
        guarded->work(guarded->argument);
    return 1;
}

/* The loader unmaps nothing while its list is being walked. */
bool while_loaded(const struct object *object, void (*work)(void *), void *argument) {
    return dl_iterate_phdr(work_if_same, &(struct guarded){object, work, argument});
}

static const ElfW(Sym) *defined(const struct object *object, uint32_t index, const char *name) {
    const ElfW(Sym) *symbol = (const ElfW(Sym) *)dynamic_table(object, DT_SYMTAB) + index;
    if (symbol->st_shndx == SHN_UNDEF || strcmp((const char *)dynamic_table(object, DT_STRTAB) + symbol->st_name, name))
        return NULL;
    const ElfW(Half) *versions = dynamic_table(object, DT_VERSYM);
    return versions && versions[index] & HIDDEN_VERSION ? NULL : symbol;
}

const ElfW(Sym) *exported(const struct object *object, const char *name) {
    const ElfW(Sym) *found = NULL;
    const uint32_t *gnu = dynamic_table(object, DT_GNU_HASH), *classic = dynamic_table(object, DT_HASH);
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

void *object_function(const struct object *object, const char *name) {
    const ElfW(Sym) *symbol = exported(object, name);
    return symbol && ELF64_ST_TYPE(symbol->st_info) == STT_FUNC ? (void *)(object->base + symbol->st_value) : NULL;
}

void *object_variable(const struct object *object, const char *name, size_t bytes) {
    const ElfW(Sym) *symbol = exported(object, name);
    bool fits = symbol && ELF64_ST_TYPE(symbol->st_info) == STT_OBJECT && symbol->st_size == bytes;
    return fits ? (void *)(object->base + symbol->st_value) : NULL;
}

static int count_candidates(struct dl_phdr_info *info, size_t size __attribute__((unused)), void *data) {
    struct search *search = data;
    struct object object = describe(info);
    void *function = search->past_probe ? object_function(&object, search->wanted) : NULL;
    if (function && !search->count++)
        search->first = function;
    search->past_probe |= segment_at(&object, PT_LOAD, &generation) != NULL;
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

bool object_defining(const char *function, struct object *object) {
    void *address = following_function(function);
    return address && object_at(address, object);
}

static bool needs(const struct object *object, const struct object *library) {
    const char *slash = strrchr(library->path, '/'), *file = slash ? slash + 1 : library->path;
    for (const ElfW(Dyn) *entry = object->dynamic; entry && entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == DT_NEEDED) {
            const char *name = (const char *)dynamic_table(object, DT_STRTAB) + entry->d_un.d_val;
            if (!strcmp(name, file) || !strcmp(name, library->path))
                return true;
        }
    return false;
}

struct ancestry {
    struct object library;
    bool needed;
};

static int find_parent(struct dl_phdr_info *info, size_t size __attribute__((unused)), void *data) {
    struct ancestry *ancestry = data;
    struct object object = describe(info);
    if (object.dynamic == ancestry->library.dynamic)
        return 1;
    if ((ancestry->needed = needs(&object, &ancestry->library)))
        ancestry->library = object;
    return ancestry->needed;
}

/* Whether the program links the library, directly or not. Such a library comes before any from dlopen. */
static bool linked(const struct object *library) {
    struct ancestry ancestry = {*library, true};
    while (ancestry.needed && ancestry.library.path[0]) {
        ancestry.needed = false;
        dl_iterate_phdr(find_parent, &ancestry);
    }
    return ancestry.needed;
}

/* The function, from the library to which another of the caller's imports of the same family is bound. */
static void *beside_bound_import(const struct object *caller, const char *wanted, const char *const *family) {
    const ElfW(Sym) *symbols = dynamic_table(caller, DT_SYMTAB);
    const char *strings = dynamic_table(caller, DT_STRTAB);
    const ElfW(Rela) *relocation;
    for (size_t i = 0; (relocation = relocation_at(caller, i)); i++) {
        const char *name = strings + symbols[ELF64_R_SYM(relocation->r_info)].st_name;
        for (const char *const *prefix = family; *prefix; prefix++) {
            struct object definer;
            void *target, *function;
            if (strncmp(name, *prefix, strlen(*prefix)))
                continue;
            memcpy(&target, (const void *)(caller->base + relocation->r_offset), sizeof target);
            if (object_at(target, &definer) && object_function(&definer, name) == target &&
                (function = object_function(&definer, wanted)))
                return function;
        }
    }
    return NULL;
}

const ElfW(Rela) *relocation_at(const struct object *object, size_t index) {
    const ElfW(Rela) *calls = dynamic_table(object, DT_JMPREL), *others = dynamic_table(object, DT_RELA);
    size_t call_count = dynamic_number(object, DT_PLTRELSZ) / sizeof *calls;
    if (index < call_count)
        return calls + index;
    return index - call_count < dynamic_number(object, DT_RELASZ) / sizeof *others ? others + (index - call_count) : NULL;
}

/* Only the loader knows which libraries were opened with RTLD_GLOBAL. It looks there, and then in the caller's own. */
static void *ask_loader(const struct object *caller, const char *name) {
    __typeof__(dlsym) *find = following_function("dlsym");
    __typeof__(dlopen) *open = following_function("dlopen");
    __typeof__(dlclose) *close = following_function("dlclose");
    __typeof__(dlerror) *clear_error = following_function("dlerror");
    if (!find || !open || !close || !clear_error)
        return NULL;
    void *function = find(RTLD_NEXT, name);
    void *own = function || !caller->path[0] ? NULL : open(caller->path, RTLD_LAZY | RTLD_NOLOAD);
    if (own) {
        function = find(own, name);
        close(own);
    }
    clear_error();
    return function;
}

void *next_function(const char *name, const void *address, const char *const *family) {
    struct search search = {.wanted = name};
    struct object caller, first;
    dl_iterate_phdr(count_candidates, &search);
    if (search.count < 2 || !object_at(address, &caller) || !object_at(search.first, &first) || linked(&first))
        return search.first;
    void *function = beside_bound_import(&caller, name, family);
    if (!function)
        function = sibling_function(&caller, name);
    if (!function) /* two opened libraries define it, and the caller is bound to neither yet */
        function = ask_loader(&caller, name);
    return function ? function : search.first;
}
