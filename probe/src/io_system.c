/* The system-call layer of file I/O. */
#include "files.h"

#include <signal.h>

#ifdef WRAPS_LIBC
struct iovec;

#define TRANSFER(VERSION, NAME, DIRECTION, PARAMETERS, ARGUMENTS, OFFSET) \
    WRAP(VERSION, ssize_t, NAME, PARAMETERS) {                            \
        struct call call = begin_call(number, false);                     \
        ssize_t bytes = NEXT(NAME) ARGUMENTS;                             \
        if (call.weight)                                                  \
            count_call(call, SYSTEM, DIRECTION, OFFSET, bytes, false);    \
        else if (call.descriptor)                                         \
            count_untimed(call.descriptor, DIRECTION, OFFSET, bytes);     \
        return bytes;                                                     \
    }
#define ONWARD(NAME, DIRECTION, DATA, SIZE) \
    TRANSFER(ALWAYS, NAME, DIRECTION, (int number, DATA data, SIZE size), (number, data, size), UNKNOWN)
#define PLACED(VERSION, NAME, DIRECTION, DATA, SIZE) \
    TRANSFER(VERSION, NAME, DIRECTION, (int number, DATA data, SIZE size, off_t offset), (number, data, size, offset), offset)
#define PLACED_WITH(VERSION, NAME, DIRECTION, DATA, SIZE, MORE)                                     \
    TRANSFER(VERSION, NAME, DIRECTION, (int number, DATA data, SIZE size, off_t offset, MORE more), \
             (number, data, size, offset, more), offset)

ONWARD(read, READ, void *, size_t)
ONWARD(readv, READ, const struct iovec *, int)
ONWARD(write, WRITE, const void *, size_t)
ONWARD(writev, WRITE, const struct iovec *, int)
PLACED(ALWAYS, pread, READ, void *, size_t)
PLACED(ALWAYS, pread64, READ, void *, size_t)
PLACED(GLIBC(2.10), preadv, READ, const struct iovec *, int)
PLACED(GLIBC(2.10), preadv64, READ, const struct iovec *, int)
PLACED(ALWAYS, pwrite, WRITE, const void *, size_t)
PLACED(ALWAYS, pwrite64, WRITE, const void *, size_t)
PLACED(GLIBC(2.10), pwritev, WRITE, const struct iovec *, int)
PLACED(GLIBC(2.10), pwritev64, WRITE, const struct iovec *, int)
PLACED_WITH("GLIBC_2.26", preadv2, READ, const struct iovec *, int, int)
PLACED_WITH("GLIBC_2.26", preadv64v2, READ, const struct iovec *, int, int)
PLACED_WITH("GLIBC_2.26", pwritev2, WRITE, const struct iovec *, int, int)
PLACED_WITH("GLIBC_2.26", pwritev64v2, WRITE, const struct iovec *, int, int)
/* What _FORTIFY_SOURCE turns reads into. */
TRANSFER(GLIBC(2.4), __read_chk, READ, (int number, void *data, size_t size, size_t room), (number, data, size, room), UNKNOWN)
PLACED_WITH(GLIBC(2.4), __pread_chk, READ, void *, size_t, size_t)
PLACED_WITH(GLIBC(2.4), __pread64_chk, READ, void *, size_t, size_t)

#define SEEK(NAME)                                                      \
    WRAP(ALWAYS, off_t, NAME, (int number, off_t offset, int whence)) { \
        off_t position = NEXT(NAME)(number, offset, whence);            \
        struct descriptor *descriptor = known_descriptor(number);       \
        if (descriptor && position >= 0)                                \
            descriptor->positions[SYSTEM] = position;                   \
        return position;                                                \
    }
SEEK(lseek)
SEEK(lseek64)

#define SYNC(NAME)                                          \
    WRAP(ALWAYS, int, NAME, (int number)) {                 \
        struct call call = begin_call(number, false);       \
        call = (struct call){call.descriptor, 1, now_ns()}; \
        int result = NEXT(NAME)(number);                    \
        if (call.descriptor)                                \
            count_flush(call, SYSTEM);                      \
        return result;                                      \
    }
SYNC(fsync)
SYNC(fdatasync)

/* A program that has chosen its own read-ahead keeps it. */
#define ADVISE(NAME)                                                                                         \
    WRAP(ALWAYS, int, NAME, (int number, off_t offset, off_t bytes, int advice)) {                           \
        if (advice == POSIX_FADV_NORMAL || advice == POSIX_FADV_RANDOM || advice == POSIX_FADV_SEQUENTIAL) { \
            struct descriptor *descriptor = begin_call(number, true).descriptor;                             \
            if (descriptor) {                                                                                \
                descriptor->own_advice = true;                                                               \
                descriptor->random = false;                                                                  \
            }                                                                                                \
        }                                                                                                    \
        return NEXT(NAME)(number, offset, bytes, advice);                                                    \
    }
ADVISE(posix_fadvise)
ADVISE(posix_fadvise64)

WRAP(ALWAYS, int, close, (int number)) {
    forget_descriptor(number);
    return NEXT(close)(number);
}

WRAP(ALWAYS, int, dup2, (int old, int number)) {
    forget_descriptor(number);
    return NEXT(dup2)(old, number);
}

WRAP(GLIBC(2.9), int, dup3, (int old, int number, int flags)) {
    forget_descriptor(number);
    return NEXT(dup3)(old, number, flags);
}

WRAP(ALWAYS, int, sigaltstack, (const stack_t *stack, stack_t *old)) {
    int error = NEXT(sigaltstack)(stack, old);
    if (!error && stack)
        signal_stack = (struct span){(uintptr_t)stack->ss_sp, stack->ss_flags & SS_DISABLE ? 0 : stack->ss_size};
    return error;
}
#endif
