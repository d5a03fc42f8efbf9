/* A seccomp filter may kill a program for a system call that the probe adds. So the probe leaves alone the files
 * of a process that has a filter which trimtab itself does not. */
#include "files.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

/* For a filter that came through exec. This takes only the calls that the loader has just made. */
bool confined(void) {
    static const char label[] = "\nSeccomp";
    char text[512];
    long level = 0, number = 0, length, status = syscall(SYS_openat, AT_FDCWD, "/proc/self/status", O_RDONLY | O_CLOEXEC);
    size_t matched = 0;
    while (status >= 0 && (length = syscall(SYS_read, status, text, sizeof text)) > 0)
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
    const char *given = getenv("TRIMTAB_SECCOMP");
    return status < 0 || syscall(SYS_close, status) || level > (given ? atol(given) : 0);
}

#ifdef WRAPS_FILES
/* Without root, a filter can be installed only after the first of these. */
WRAP(int, prctl, (int option, ...)) {
    unsigned long words[4];
    va_list rest;
    va_start(rest, option);
    for (int i = 0; i < 4; i++)
        words[i] = va_arg(rest, unsigned long);
    va_end(rest);
    if (epoch && (option == PR_SET_NO_NEW_PRIVS || option == PR_SET_SECCOMP)) {
        epoch = 0;
        for (int i = 0; i < DESCRIPTORS; i++)
            restore_readahead(&descriptors[i]);
    }
    return NEXT(prctl)(option, words[0], words[1], words[2], words[3]);
}
#endif
