/* The system-call layer of file I/O. */
#include "files.h"

#ifdef WRAPS_FILES
struct iovec;

#define TRANSFER(NAME, DIRECTION, PARAMETERS, ARGUMENTS, OFFSET)       \
    WRAP(ssize_t, NAME, PARAMETERS) {                                  \
        struct call call = begin_call(number, false);                  \
        ssize_t bytes = NEXT(NAME) ARGUMENTS;                          \
        if (call.weight)                                               \
            count_call(call, SYSTEM, DIRECTION, OFFSET, bytes, false); \
        else if (call.descriptor)                                      \
            count_untimed(call.descriptor, DIRECTION, OFFSET, bytes);  \
        return bytes;                                                  \
    }
#define ONWARD(NAME, DIRECTION, DATA, SIZE) \
    TRANSFER(NAME, DIRECTION, (int number, DATA data, SIZE size), (number, data, size), UNKNOWN)
#define PLACED(NAME, DIRECTION, DATA, SIZE) \
    TRANSFER(NAME, DIRECTION, (int number, DATA data, SIZE size, off_t offset), (number, data, size, offset), offset)
#define PLACED_WITH(NAME, DIRECTION, DATA, SIZE, MORE)                                     \
    TRANSFER(NAME, DIRECTION, (int number, DATA data, SIZE size, off_t offset, MORE more), \
             (number, data, size, offset, more), offset)

ONWARD(read, READ, void *, size_t)
ONWARD(readv, READ, const struct iovec *, int)
ONWARD(write, WRITE, const void *, size_t)
ONWARD(writev, WRITE, const struct iovec *, int)
PLACED(pread, READ, void *, size_t)
PLACED(pread64, READ, void *, size_t)
PLACED(preadv, READ, const struct iovec *, int)
PLACED(preadv64, READ, const struct iovec *, int)
PLACED(pwrite, WRITE, const void *, size_t)
PLACED(pwrite64, WRITE, const void *, size_t)
PLACED(pwritev, WRITE, const struct iovec *, int)
PLACED(pwritev64, WRITE, const struct iovec *, int)
PLACED_WITH(preadv2, READ, const struct iovec *, int, int)
PLACED_WITH(preadv64v2, READ, const struct iovec *, int, int)
PLACED_WITH(pwritev2, WRITE, const struct iovec *, int, int)
PLACED_WITH(pwritev64v2, WRITE, const struct iovec *, int, int)
/* What _FORTIFY_SOURCE turns reads into. */
TRANSFER(__read_chk, READ, (int number, void *data, size_t size, size_t room), (number, data, size, room), UNKNOWN)
PLACED_WITH(__pread_chk, READ, void *, size_t, size_t)
PLACED_WITH(__pread64_chk, READ, void *, size_t, size_t)

#define SEEK(NAME)                                                \
    WRAP(off_t, NAME, (int number, off_t offset, int whence)) {   \
        off_t position = NEXT(NAME)(number, offset, whence);      \
        struct descriptor *descriptor = known_descriptor(number); \
        if (descriptor && position >= 0)                          \
            descriptor->positions[SYSTEM] = position;             \
        return position;                                          \
    }
SEEK(lseek)
SEEK(lseek64)

#define SYNC(NAME)                                                 \
    WRAP(int, NAME, (int number)) {                                \
        struct call call = begin_call(number, false);              \
        call = (struct call){call.descriptor, 1, now_ns()};        \
        int result = NEXT(NAME)(number);                           \
        if (call.descriptor)                                       \
            count_flush(call, SYSTEM);                             \
        return result;                                             \
    }
SYNC(fsync)
SYNC(fdatasync)

/* A program that has chosen its own read-ahead keeps it. */
#define ADVISE(NAME)                                                                                      \
    WRAP(int, NAME, (int number, off_t offset, off_t bytes, int advice)) {                                \
        if (advice == POSIX_FADV_NORMAL || advice == POSIX_FADV_RANDOM || advice == POSIX_FADV_SEQUENTIAL) { \
            struct descriptor *descriptor = begin_call(number, true).descriptor;                          \
            if (descriptor) {                                                                             \
                descriptor->own_advice = true;                                                            \
                descriptor->random = false;                                                               \
            }                                                                                             \
        }                                                                                                 \
        return NEXT(NAME)(number, offset, bytes, advice);                                                 \
    }
ADVISE(posix_fadvise)
ADVISE(posix_fadvise64)

WRAP(int, close, (int number)) {
    forget_descriptor(number);
    return NEXT(close)(number);
}

WRAP(int, dup2, (int old, int number)) {
    forget_descriptor(number);
    return NEXT(dup2)(old, number);
}

WRAP(int, dup3, (int old, int number, int flags)) {
    forget_descriptor(number);
    return NEXT(dup3)(old, number, flags);
}
#endif
