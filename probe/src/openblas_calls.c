/* Counts the program's calls of OpenBLAS's threaded routines, so that a trial has progress to judge by.
 *
 * A caller's table entry is pointed at a stub that counts and jumps on, and so needs to know no signature.
 * Nothing is changed until the process has been crowded. */
#include "openblas.h"
#include "tables.h"

#include <linux/futex.h>
#include <string.h>

#ifdef __x86_64__
#define STUBS 256
#define STUB_BYTES 32
#define TEXT(number) #number
#define NUMBER(number) TEXT(number)

/* An update may be lost between threads, which is cheaper than a locked one. */
__attribute__((used)) uint64_t openblas_calls;
__attribute__((used)) void *openblas_targets[STUBS];
extern const char openblas_stubs[] __attribute__((visibility("hidden")));
__asm__(".pushsection .text\n"
        ".balign " NUMBER(STUB_BYTES) "\n"
        "openblas_stubs:\n"
        ".set stub, 0\n"
        ".rept " NUMBER(STUBS) "\n"
        "endbr64\n"
        "incq openblas_calls(%rip)\n"
        "jmp *openblas_targets + 8 * stub(%rip)\n"
        ".balign " NUMBER(STUB_BYTES) "\n"
        ".set stub, stub + 1\n"
        ".endr\n"
        ".popsection");

static const char *const routines[] = {"gemm", "syrk", "gemv", "gesv", "getrf", "potrf", "gesdd", "syevd"};
static bool counting;

static bool is_counted(const char *name) {
    for (size_t i = 0; i < sizeof routines / sizeof *routines; i++)
        if (strstr(name, routines[i]))
            return true;
    return false;
}

static const void *stub_for(void *function) {
    for (int i = 0; i < STUBS; i++) {
        if (!openblas_targets[i])
            STORE(openblas_targets[i], function);
        if (openblas_targets[i] == function)
            return openblas_stubs + STUB_BYTES * i;
    }
    return NULL;
}

/* Another thread's dlopen may be filling a table that it will then protect. Adding 0 fails once it has. */
static bool still_loading(const struct object *caller, uintptr_t *place) {
    int nobody = 0, add_nothing = FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, 0);
    return is_sealed(caller, place) && syscall(SYS_futex, &nobody, FUTEX_WAKE_OP_PRIVATE, 0, 0, place, add_nothing) >= 0;
}

static int count_from(struct dl_phdr_info *info, size_t size __attribute__((unused)), void *data) {
    const struct object *library = data;
    struct object caller = describe(info);
    const ElfW(Sym) *symbols = dynamic_table(&caller, DT_SYMTAB);
    const char *strings = dynamic_table(&caller, DT_STRTAB);
    const ElfW(Rela) *call;
    for (size_t i = 0; caller.dynamic != library->dynamic && (call = relocation_at(&caller, i)); i++) {
        uintptr_t *place = (uintptr_t *)(caller.base + call->r_offset), type = ELF64_R_TYPE(call->r_info);
        if (type != R_X86_64_JUMP_SLOT && type != R_X86_64_GLOB_DAT)
            continue;
        const char *name = strings + symbols[ELF64_R_SYM(call->r_info)].st_name;
        void *function = is_counted(name) ? object_function(library, name) : NULL;
        if (!function || LOAD(*place) != (uintptr_t)function || still_loading(&caller, place))
            continue;
        const void *stub = stub_for(function);
        counting |= stub && overwrite(&caller, place, (uintptr_t)stub);
    }
    return 0;
}

static void count_from_all(void *library) { dl_iterate_phdr(count_from, library); }

void count_calls(struct pool *pool) {
    if (!pool->counted)
        while_loaded(&pool->library, count_from_all, &pool->library);
    pool->counted = true;
}

void publish_calls(struct page *page) {
    static uint64_t published;
    uint64_t calls = LOAD(openblas_calls);
    /* The first of them says that there will be more. */
    if (counting && (calls > published || !LOAD(page->openblas_calls)))
        ADD(page->openblas_calls, calls > published ? calls - published : 1);
    published = calls;
}
#else
void count_calls(struct pool *pool) { pool->counted = true; }
void publish_calls(struct page *page __attribute__((unused))) {}
#endif
