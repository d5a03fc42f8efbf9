/* Sends the program's calls of a library's function to one of the probe's. A preloaded wrapper cannot do that for a
 * caller that asks the library itself, by dlsym, as threadpoolctl does. */
#include "tables.h"

#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>

/* The loader protects only the whole pages of RELRO. */
bool is_sealed(const struct object *object, const uintptr_t *place) {
    const ElfW(Phdr) *relro = segment_at(object, PT_GNU_RELRO, place);
    uintptr_t size = getauxval(AT_PAGESZ), start = (uintptr_t)place / size * size;
    return relro && start + size <= object->base + relro->p_vaddr + relro->p_memsz;
}

bool overwrite(const struct object *object, uintptr_t *place, uintptr_t value) {
    const ElfW(Phdr) *segment = segment_at(object, PT_LOAD, place);
    if (!segment || (uintptr_t)place % sizeof *place)
        return false;
    uintptr_t size = getauxval(AT_PAGESZ), start = (uintptr_t)place / size * size;
    bool read_only = is_sealed(object, place) || !(segment->p_flags & PF_W);
    long usual = PROT_READ | (segment->p_flags & PF_X ? PROT_EXEC : 0);
    if (read_only && syscall(SYS_mprotect, start, size, usual | PROT_WRITE))
        return false;
    STORE(*place, value);
    if (read_only)
        syscall(SYS_mprotect, start, size, usual);
    return true;
}

struct change {
    const char *name;
    uintptr_t from, to;
    bool complete;
};

static int rebind(struct dl_phdr_info *info, size_t size __attribute__((unused)), void *data) {
    struct change *change = data;
    struct object caller = describe(info);
    const ElfW(Sym) *symbols = dynamic_table(&caller, DT_SYMTAB);
    const char *strings = dynamic_table(&caller, DT_STRTAB);
    const ElfW(Rela) *relocation;
    for (size_t i = 0; (relocation = relocation_at(&caller, i)); i++) {
        size_t symbol = ELF64_R_SYM(relocation->r_info);
        uintptr_t *place = (uintptr_t *)(caller.base + relocation->r_offset);
        if (symbol && !strcmp(strings + symbols[symbol].st_name, change->name) && !memcmp(place, &change->from, sizeof *place))
            change->complete &= overwrite(&caller, place, change->to);
    }
    return 0;
}

/* The symbol serves later lookups, and the callers' tables hold the earlier ones. */
bool redirect(const struct object *library, const char *name, void *replacement) {
    ElfW(Sym) *symbol = (ElfW(Sym) *)exported(library, name);
    if (!symbol)
        return false;
    struct change change = {name, library->base + symbol->st_value, (uintptr_t)replacement, true};
    if (!overwrite(library, &symbol->st_value, change.to - library->base))
        return false;
    dl_iterate_phdr(rebind, &change);
    return change.complete;
}
