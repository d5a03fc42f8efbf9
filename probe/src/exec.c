/* Takes the probe out of LD_PRELOAD for a program that would complain of it.
 *
 * These run after vfork and in signal handlers, so they use only the stack, and only the system calls that the
 * loader is about to make. */
#include "binding.h"

#include <elf.h>
#include <spawn.h>
#include <stdarg.h>
#include <string.h>

#define MAX_SCRIPTS 4 /* the kernel follows as many #! lines */
#define MAX_DYNAMIC_ENTRIES 512

static const char *own_path; /* as LD_PRELOAD spells it */
static Elf64_Half own_machine;

__attribute__((constructor)) static void find_self(void) {
    struct object probe;
    if (object_at(&generation, &probe)) {
        own_path = probe.path;
        own_machine = ((const Elf64_Ehdr *)probe.base)->e_machine;
    }
}

static bool read_at(int file, void *into, size_t bytes, uint64_t offset) {
    memset(into, 0, bytes);
    return syscall(SYS_pread64, file, into, bytes, offset) > 0;
}

static bool find_segment(int file, const Elf64_Ehdr *header, Elf64_Word type, uint64_t holding, Elf64_Phdr *found) {
    for (unsigned i = 0; i < header->e_phnum; i++)
        if (read_at(file, found, sizeof *found, header->e_phoff + i * sizeof *found) && found->p_type == type &&
            (!holding || holding - found->p_vaddr < found->p_filesz))
            return true;
    return false;
}

static bool is_asan(const char *names) { return strstr(names, "libasan.so") || strstr(names, "libclang_rt.asan"); }

/* AddressSanitizer's library refuses to start unless it is the first. */
static bool needs_asan_first(int file, const Elf64_Ehdr *header) {
    Elf64_Phdr segment;
    Elf64_Dyn entry;
    uint64_t name = 0, strings = 0;
    if (!find_segment(file, header, PT_DYNAMIC, 0, &segment))
        return false;
    for (unsigned i = 0; i < MAX_DYNAMIC_ENTRIES && !(name && strings); i++) {
        if (!read_at(file, &entry, sizeof entry, segment.p_offset + i * sizeof entry) || entry.d_tag == DT_NULL)
            return false;
        if (entry.d_tag == DT_NEEDED && !name)
            name = entry.d_un.d_val;
        if (entry.d_tag == DT_STRTAB)
            strings = entry.d_un.d_ptr;
    }
    char first[32] = "";
    return find_segment(file, header, PT_LOAD, strings, &segment) &&
           read_at(file, first, sizeof first - 1, strings - segment.p_vaddr + segment.p_offset + name) && is_asan(first);
}

enum fit { MISSING, FITS, UNFIT };

static enum fit fit_of(const char *path, int scripts) {
    union {
        Elf64_Ehdr header;
        char line[128];
    } start = {0};
    int file = open_to_read(path);
    if (file < 0)
        return MISSING;
    enum fit fit = read_at(file, &start, sizeof start - 1, 0) ? FITS : MISSING;
    if (!memcmp(start.line, ELFMAG, SELFMAG) &&
        (start.header.e_ident[EI_CLASS] != ELFCLASS64 || start.header.e_machine != own_machine ||
         needs_asan_first(file, &start.header)))
        fit = UNFIT;
    syscall(SYS_close, file);
    if (!memcmp(start.line, "#!", 2) && scripts < MAX_SCRIPTS) {
        char *interpreter = start.line + 2 + strspn(start.line + 2, " \t");
        interpreter[strcspn(interpreter, " \t\n")] = 0;
        return fit_of(interpreter, scripts + 1) == UNFIT ? UNFIT : FITS;
    }
    return fit;
}

static enum fit fit_on_path(const char *name) {
    const char *folders = variable_in(environ, "PATH");
    if (strchr(name, '/'))
        return fit_of(name, 0);
    for (folders = folders ? folders : "/bin:/usr/bin";; folders++) {
        size_t length = strcspn(folders, ":");
        char path[length + strlen(name) + 2];
        memcpy(path, folders, length);
        path[length] = '/';
        strcpy(path + length + 1, name);
        enum fit fit = fit_of(length ? path : name, 0);
        folders += length;
        if (fit != MISSING || !*folders)
            return fit;
    }
}

/* Apptainer passes LD_PRELOAD into its container with no call that the probe sees. Unless told otherwise it also
 * mounts the home folder there. */
static bool hidden_by_container(const char *program, char *const *arguments, char *const *environment) {
    static const char *const HIDING[] = {"-c", "-C", "-H", "--contain", "--compat", "--home", "--no-home", "--no-mount"};
    const char *slash = strrchr(program, '/'), *name = slash ? slash + 1 : program;
    if (strcmp(name, "apptainer") && strcmp(name, "singularity"))
        return false;
    const char *home = variable_in(environment, "HOME");
    if (!home || strncmp(own_path, home, strlen(home)) || own_path[strlen(home)] != '/')
        return true;
    for (; arguments && *arguments; arguments++)
        for (size_t i = 0; i < sizeof HIDING / sizeof *HIDING; i++)
            if (!strncmp(*arguments, HIDING[i], strlen(HIDING[i])))
                return true;
    return false;
}

static bool visible(void) {
    int file = open_to_read(own_path);
    return file >= 0 && !syscall(SYS_close, file);
}

static bool serves(const char *program, bool search, char *const *arguments, char *const *environment) {
    return visible() && !hidden_by_container(program, arguments, environment) &&
           (search ? fit_on_path(program) : fit_of(program, 0)) != UNFIT;
}

/* For `trimtab run`, which starts the first program. */
EXPORT bool trimtab_probe_serves(char *const *arguments) { return serves(arguments[0], true, arguments, environ); }

#ifdef WRAPS_LIBC
/* Where the probe stands in a list of libraries, or NULL. */
static const char *own_entry(const char *list) {
    for (size_t length; own_path && list && *list; list += length + (list[length] != 0)) {
        length = strcspn(list, ": ");
        if (length == strlen(own_path) && !strncmp(list, own_path, length))
            return list;
    }
    return NULL;
}

/* One call of the family. `start` makes it, with the environment that it is given. */
struct launch {
    int (*start)(const struct launch *, char *const *environment);
    const char *program;
    bool search;
    char *const *arguments;
    pid_t *child;
    const posix_spawn_file_actions_t *actions;
    const posix_spawnattr_t *attributes;
};

static int start_without(const struct launch *launch, char *const *environment, const char *list, const char *entry) {
    static const char NAME[] = "LD_PRELOAD=";
    const char *after = entry + strlen(own_path);
    size_t before = (size_t)(entry - list), count = 0;
    if (*after)
        after++;
    else if (before)
        before--;
    while (environment[count])
        count++;
    char *others[count + 1], **end = others, shorter[sizeof NAME + strlen(list)];
    strcpy(shorter, NAME);
    memcpy(shorter + strlen(NAME), list, before);
    strcpy(shorter + strlen(NAME) + before, after);
    for (size_t i = 0; i < count; i++)
        if (environment[i] != list - strlen(NAME))
            *end++ = environment[i];
        else if (before || *after)
            *end++ = shorter;
    *end = NULL;
    return launch->start(launch, others);
}

static int screen(struct launch launch, char *const *environment) {
    int saved = errno;
    const char *list = variable_in(environment, "LD_PRELOAD"), *entry = own_entry(list);
    const char *options = variable_in(environment, "ASAN_OPTIONS");
    bool ahead_of_asan = entry && is_asan(entry) && !(options && strstr(options, "verify_asan_link_order=0"));
    bool stays = !entry || !launch.program ||
                 (!ahead_of_asan && serves(launch.program, launch.search, launch.arguments, environment));
    errno = saved;
    return stays ? launch.start(&launch, environment) : start_without(&launch, environment, list, entry);
}

#define EXEC(VERSION, NAME, SEARCH)                                                                              \
    static int start_##NAME(const struct launch *, char *const *);                                               \
    WRAP(VERSION, int, NAME, (const char *program, char *const *arguments, char *const *environment)) {          \
        return screen((struct launch){start_##NAME, program, SEARCH, arguments, NULL, NULL, NULL}, environment); \
    }                                                                                                            \
    static int start_##NAME(const struct launch *launch, char *const *environment) {                             \
        return NEXT(NAME)(launch->program, launch->arguments, environment);                                      \
    }
EXEC(ALWAYS, execve, false)
EXEC(GLIBC(2.11), execvpe, true)

/* A library that wraps these too, as fakeroot's does, still gets the call that the program made. */
#define EXEC_IN_OWN_ENVIRONMENT(NAME, GENERAL, SEARCH)                                                       \
    static int start_##NAME(const struct launch *, char *const *);                                           \
    WRAP(ALWAYS, int, NAME, (const char *program, char *const *arguments)) {                                 \
        return screen((struct launch){start_##NAME, program, SEARCH, arguments, NULL, NULL, NULL}, environ); \
    }                                                                                                        \
    static int start_##NAME(const struct launch *launch, char *const *environment) {                         \
        return environment == environ ? NEXT(NAME)(launch->program, launch->arguments)                       \
                                      : start_##GENERAL(launch, environment);                                \
    }
EXEC_IN_OWN_ENVIRONMENT(execv, execve, false)
EXEC_IN_OWN_ENVIRONMENT(execvp, execvpe, true)

#define EXEC_LIST(NAME, CALL)                                       \
    int wrap_##NAME(const char *program, char *first, ...) {        \
        size_t count = 1;                                           \
        va_list rest;                                               \
        va_start(rest, first);                                      \
        for (char *word = first; word; word = va_arg(rest, char *)) \
            count++;                                                \
        va_end(rest);                                               \
        char *arguments[count];                                     \
        va_start(rest, first);                                      \
        for (size_t i = 0; i < count; i++)                          \
            arguments[i] = i ? va_arg(rest, char *) : first;        \
        int result = CALL;                                          \
        va_end(rest);                                               \
        return result;                                              \
    }                                                               \
    BIND(NAME, ALWAYS)
EXEC_LIST(execl, wrap_execv(program, arguments))
EXEC_LIST(execlp, wrap_execvp(program, arguments))
EXEC_LIST(execle, wrap_execve(program, arguments, va_arg(rest, char *const *)))

#define SPAWN(NAME, SEARCH)                                                                                       \
    static int start_##NAME(const struct launch *, char *const *);                                                \
    WRAP(GLIBC(2.15), int, NAME,                                                                                  \
         (pid_t *child, const char *program, const posix_spawn_file_actions_t *actions,                           \
          const posix_spawnattr_t *attributes, char *const *arguments, char *const *environment)) {               \
        struct launch launch = {start_##NAME, program, SEARCH, arguments, child, actions, attributes};            \
        return screen(launch, environment);                                                                       \
    }                                                                                                             \
    static int start_##NAME(const struct launch *launch, char *const *environment) {                              \
        return NEXT(NAME)(launch->child, launch->program, launch->actions, launch->attributes, launch->arguments, \
                          environment);                                                                           \
    }
SPAWN(posix_spawn, false)
SPAWN(posix_spawnp, true)
#endif
