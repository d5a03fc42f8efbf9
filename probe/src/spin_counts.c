/* Finds the words in which libgomp and OpenBLAS keep the length of their spin. Neither exports its word. */
#include "tables.h"

#include <string.h>
#include <sys/mman.h>

/* From libgomp's env.c. The throttled count applies while it manages more threads than there are CPUs. */
#define DEFAULT_SPINS 300000
#define ACTIVE_SPINS 30000000000
#define DEFAULT_THROTTLED 100
#define ACTIVE_THROTTLED 1000
#define BRIEF_SPINS 1000 /* as good as none */

static bool writable(const struct object *object, const void *address) {
    const ElfW(Phdr) *segment = segment_at(object, PT_LOAD, address);
    return segment && segment->p_flags & PF_W && !segment_at(object, PT_GNU_RELRO, address);
}

static bool within(uint64_t offset, uint64_t bytes, uint64_t size) { return offset <= size && bytes <= size - offset; }

/* The file may have been replaced since it was loaded. Its segments, and its notes with the build's id, tell. */
static bool same_build(const struct object *object, const char *image, size_t size) {
    const ElfW(Ehdr) *header = (const void *)image;
    const ElfW(Phdr) *segments = object->segments;
    size_t bytes = (size_t)object->segment_count * sizeof *segments;
    if (size < sizeof *header || !within(header->e_phoff, bytes, size) || memcmp(image + header->e_phoff, segments, bytes))
        return false;
    for (const ElfW(Phdr) *note = segments; note < segments + object->segment_count; note++) {
        const void *loaded = (const void *)(object->base + note->p_vaddr);
        if (note->p_type == PT_NOTE && segment_at(object, PT_LOAD, loaded) &&
            (!within(note->p_offset, note->p_filesz, size) || memcmp(image + note->p_offset, loaded, note->p_filesz)))
            return false;
    }
    return true;
}

/* The value of the only variable with that name and size, or 0. */
static uintptr_t only_variable(const char *image, size_t size, const char *name, size_t bytes) {
    const ElfW(Ehdr) *header = (const void *)image;
    if (header->e_shoff % 8 || !within(header->e_shoff, header->e_shnum * sizeof(ElfW(Shdr)), size))
        return 0;
    const ElfW(Shdr) *sections = (const void *)(image + header->e_shoff), *table = sections;
    while (table < sections + header->e_shnum && table->sh_type != SHT_SYMTAB)
        table++;
    if (table == sections + header->e_shnum || table->sh_link >= header->e_shnum)
        return 0;
    const ElfW(Shdr) *strings = &sections[table->sh_link];
    if (!within(table->sh_offset, table->sh_size, size) || !within(strings->sh_offset, strings->sh_size, size))
        return 0;
    uintptr_t value = 0;
    unsigned matches = 0;
    const ElfW(Sym) *symbols = (const void *)(image + table->sh_offset);
    for (const ElfW(Sym) *symbol = symbols; symbol < symbols + table->sh_size / sizeof *symbol; symbol++)
        if (ELF64_ST_TYPE(symbol->st_info) == STT_OBJECT && symbol->st_size == bytes &&
            within(symbol->st_name, strlen(name) + 1, strings->sh_size) &&
            !strcmp(image + strings->sh_offset + symbol->st_name, name)) {
            value = symbol->st_value;
            matches++;
        }
    return matches == 1 ? value : 0;
}

/* From the symbol table in the library's file, which a stripped one lacks. */
static void *local_variable(const struct object *object, const char *name, size_t bytes) {
    int file = open_to_read(object->path[0] ? object->path : "/proc/self/exe");
    if (file < 0)
        return NULL;
    long size = syscall(SYS_lseek, file, 0L, SEEK_END);
    char *image = size > 0 ? (void *)syscall(SYS_mmap, NULL, size, PROT_READ, MAP_PRIVATE, file, 0L) : MAP_FAILED;
    syscall(SYS_close, file);
    if (image == MAP_FAILED)
        return NULL;
    uintptr_t value = same_build(object, image, (size_t)size) ? only_variable(image, (size_t)size, name, bytes) : 0;
    syscall(SYS_munmap, image, size);
    return value && writable(object, (void *)(object->base + value)) ? (void *)(object->base + value) : NULL;
}

static bool begins_with(const char *text, char small_letter) {
    return text && (text[strspn(text, " \t")] | 0x20) == small_letter;
}

/* What the environment asks for now. libgomp read it as it loaded, when it may have been different. */
static uint64_t asked_spins(void) {
    const char *text = variable_in(environ, "GOMP_SPINCOUNT"), *policy = variable_in(environ, "OMP_WAIT_POLICY");
    if (!text || !*text)
        return begins_with(policy, 'p') ? 0 : begins_with(policy, 'a') ? ACTIVE_SPINS : DEFAULT_SPINS;
    if (begins_with(text, 'i')) /* infinite, or infinity */
        return UINT64_MAX;
    uint64_t count = parse_number(&text), factor = 1;
    for (const char *unit = "kmgt"; *unit; unit++) {
        factor *= 1000;
        if (begins_with(text, *unit))
            return count > UINT64_MAX / factor ? UINT64_MAX : count * factor;
    }
    return count;
}

/* The only word of libgomp's .bss, some hundred words in all, that holds a count which it may have been given. */
static uint64_t *only_count(const struct object *object, uint64_t asked) {
    uint64_t *found = NULL;
    unsigned matches = 0;
    const ElfW(Phdr) *segment = object->segments;
    for (int i = 0; i < object->segment_count; i++, segment++) {
        if (segment->p_type != PT_LOAD || !(segment->p_flags & PF_W))
            continue;
        uintptr_t start = object->base + segment->p_vaddr, end = start + segment->p_memsz;
        for (uintptr_t at = (start + segment->p_filesz + 7) / 8 * 8; at + 8 <= end; at += 8) {
            uint64_t value = LOAD(*(uint64_t *)at);
            if (value == DEFAULT_SPINS || value == ACTIVE_SPINS || (value == asked && asked > BRIEF_SPINS)) {
                found = (uint64_t *)at;
                matches++;
            }
        }
    }
    return matches == 1 ? found : NULL;
}

uint64_t *gomp_spin_count(const struct object *object, uint64_t **throttled, bool *brief) {
    uint64_t asked = asked_spins(), *count = local_variable(object, "gomp_spin_count_var", sizeof *count);
    *throttled = count ? local_variable(object, "gomp_throttled_spin_count_var", sizeof *count) : NULL;
    if (!count && strstr(object->path, "libgomp") && (count = only_count(object, asked))) {
        for (uint64_t *beside = count - 1; beside <= count + 1; beside += 2) /* they are defined together */
            if (writable(object, beside) && *beside == (*count == ACTIVE_SPINS ? ACTIVE_THROTTLED : DEFAULT_THROTTLED))
                *throttled = *throttled ? NULL : beside;
    }
    *brief = (count ? *count : asked) <= BRIEF_SPINS;
    return count;
}

/* OpenBLAS keeps its timeout between 2^4 and 2^30 cycles. */
static bool is_timeout(uint32_t value) { return value >= 1u << 4 && value <= 1u << 30 && !(value & (value - 1)); }

#ifdef __x86_64__
#define WORKER_BYTES 1024
#define NEAR_BYTES 24

/* An idle worker reads the cycle counter, subtracts, and compares the result with its timeout. This gives the one
 * variable that the worker's code compares or loads just after an rdtsc. */
static uint32_t *compared_with_clock(const struct object *object, const unsigned char *code) {
    enum { CMP_TO_MEMORY = 0x39, CMP_FROM_MEMORY = 0x3b, LOAD_FROM_MEMORY = 0x8b, OPERAND = 0xc7, RIP_RELATIVE = 0x05 };
    uint32_t *found = NULL;
    const ElfW(Phdr) *segment = segment_at(object, PT_LOAD, code + WORKER_BYTES + 2 * NEAR_BYTES);
    if (!segment || segment != segment_at(object, PT_LOAD, code) || !(segment->p_flags & PF_R))
        return NULL;
    for (const unsigned char *clock = code; clock < code + WORKER_BYTES; clock++) {
        if (clock[0] != 0x0f || clock[1] != 0x31)
            continue;
        for (const unsigned char *at = clock + 2; at < clock + NEAR_BYTES; at++) {
            int32_t distance;
            if ((*at != CMP_TO_MEMORY && *at != CMP_FROM_MEMORY && *at != LOAD_FROM_MEMORY) || (at[1] & OPERAND) != RIP_RELATIVE)
                continue;
            memcpy(&distance, at + 2, sizeof distance);
            uint32_t *word = (uint32_t *)((uintptr_t)at + 6 + (uintptr_t)(intptr_t)distance);
            if ((uintptr_t)word % sizeof *word || !writable(object, word) || !is_timeout(*word))
                continue;
            if (found && found != word)
                return NULL;
            found = word;
        }
    }
    return found;
}
#else
#define compared_with_clock(object, code) ((void)(code), NULL)
#endif

uint32_t *openblas_timeout(const struct object *object, const void *worker) {
    uint32_t *timeout = local_variable(object, "thread_timeout", sizeof *timeout);
    if (!timeout)
        timeout = compared_with_clock(object, worker);
    return timeout && is_timeout(*timeout) ? timeout : NULL;
}
