/* The ELF tables of a loaded object, from objects.c. */
#pragma once
#include "probe.h"

#include <link.h>

struct object describe(const struct dl_phdr_info *);
uintptr_t dynamic_number(const struct object *, ElfW(Sxword) tag);
const void *dynamic_table(const struct object *, ElfW(Sxword) tag);
const ElfW(Phdr) *segment_at(const struct object *, ElfW(Word) type, const void *address);
const ElfW(Sym) *exported(const struct object *, const char *name);
const ElfW(Rela) *relocation_at(const struct object *, size_t index); /* NULL past the last */
bool is_sealed(const struct object *, const uintptr_t *place);
bool overwrite(const struct object *, uintptr_t *place, uintptr_t value);
