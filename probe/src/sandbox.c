/* A seccomp filter may kill a program for a system call that the probe adds. So the probe stays out of a process
 * that has a filter which trimtab itself does not. */
#include "files.h"

#include <stdarg.h>
#include <sys/prctl.h>

bool sandboxed;

/* The mode plus the number of filters, or -1. This takes only calls that the loader has made too. */
static long seccomp_level(void) {
    static const char label[] = "\nSeccomp";
    char text[512];
    long level = 0, number = 0, length;
    size_t matched = 0;
    int status = open_to_read("/proc/self/status");
    if (status < 0)
        return -1;
    while ((length = syscall(SYS_read, status, text, sizeof text)) > 0)
        for (const char *letter = text; letter < text + length; letter++) {
            if (*letter == '\n') {
                level += number;
                number = 0;
                matched = 1;
            } else if (label[matched])
                matched = *letter == label[matched] ? matched + 1 : 0;
            else if (*letter >= '0' && *letter <= '9')
                number = 10 * number + *letter - '0';
        }
    syscall(SYS_close, status);
    return level;
}

bool confined(void) {
    if (!LOAD(sandboxed) && (uint64_t)seccomp_level() > settings()->seccomp_level) {
        STORE(sandboxed, true);
        epoch = 0;
    }
    return LOAD(sandboxed);
}

/* Gives back all that it holds, while it still may. */
static void stand_down(void) {
    int saved = errno;
    STORE(sandboxed, true);
    epoch = 0;
    for (int i = 0; i < DESCRIPTORS; i++)
        restore_readahead(&descriptors[i]);
    release_pools();
    restore_spins();
    errno = saved;
}

/* Without root, a filter can be installed only after the first of these options. Unlike the other wrappers this one
 * has no version, so that a caller that finds it by dlsym, as ctypes does, is seen too. */
FOLLOWING(int, prctl, (int, ...))
EXPORT int prctl(int option, ...) {
    unsigned long words[4];
    va_list rest;
    va_start(rest, option);
    for (int i = 0; i < 4; i++)
        words[i] = va_arg(rest, unsigned long);
    va_end(rest);
    if ((option == PR_SET_NO_NEW_PRIVS || option == PR_SET_SECCOMP) && !LOAD(sandboxed))
        stand_down();
    return NEXT(prctl)(option, words[0], words[1], words[2], words[3]);
}
