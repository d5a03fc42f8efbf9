/* The stdio layer of file I/O. glibc makes its own system calls unseen, so their time is part of this layer's.
 *
 * It peeks at the fields of FILE that glibc's getc and putc macros use, and changes none. */
#include "files.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#ifdef WRAPS_LIBC
#undef fread_unlocked
#undef fwrite_unlocked
#define LINE_BYTES 256 /* a guess, for a call whose size is known only afterwards */

struct stream_call {
    struct call call;
    const char *cursor;
};

static inline const char *cursor_of(const FILE *stream, enum direction direction) {
    return direction == READ ? stream->_IO_read_ptr : stream->_IO_write_ptr;
}

/* A stream in memory has a negative number, or else lacks the flag _IO_IS_FILEBUF. */
static inline int number_of(const FILE *stream) { return stream && stream->_flags & 0x2000 ? stream->_fileno : -1; }

INLINE struct stream_call begin_stream(const FILE *stream, enum direction direction, size_t bytes) {
    if (!epoch || number_of(stream) < 0)
        return (struct stream_call){{0}, NULL};
    const char *cursor = cursor_of(stream, direction);
    const char *end = direction == READ ? stream->_IO_read_end : stream->_IO_write_end;
    bool buffered = (intptr_t)((uintptr_t)end - (uintptr_t)cursor) >= (intptr_t)bytes;
    return (struct stream_call){begin_call(stream->_fileno, buffered), cursor};
}

/* The call stayed in the buffer if its cursor moved by just as much. */
INLINE void end_stream(struct stream_call begun, const FILE *stream, enum direction direction, int64_t bytes) {
    bool spilled = bytes > 0 && (uintptr_t)cursor_of(stream, direction) - (uintptr_t)begun.cursor != (uint64_t)bytes;
    struct descriptor *descriptor = begun.call.descriptor;
    struct file *file = descriptor->file;
    if (file && !spilled && !begun.call.weight && bytes > 0 && descriptor->streak >= WINDOW) {
        add_call(file, STDIO, direction, (uint64_t)bytes, 0);
        descriptor->positions[STDIO] += bytes;
    } else
        count_call(begun.call, STDIO, direction, UNKNOWN, bytes, spilled);
}

#define TRANSFER(VERSION, RESULT, NAME, DIRECTION, PARAMETERS, ARGUMENTS, STREAM, ASKED, DONE) \
    WRAP(VERSION, RESULT, NAME, PARAMETERS) {                                                  \
        struct stream_call begun = begin_stream(STREAM, DIRECTION, ASKED);                     \
        RESULT result = NEXT(NAME) ARGUMENTS;                                                  \
        if (begun.call.descriptor)                                                             \
            end_stream(begun, STREAM, DIRECTION, (int64_t)(DONE));                             \
        return result;                                                                         \
    }
#define ITEMS(NAME, DIRECTION)                                                                       \
    TRANSFER(ALWAYS, size_t, NAME, DIRECTION, (void *data, size_t size, size_t items, FILE *stream), \
             (data, size, items, stream), stream, size * items, size * result)
#define CHECKED_ITEMS(NAME)                                                                                      \
    TRANSFER(GLIBC(2.7), size_t, NAME, READ, (void *data, size_t room, size_t size, size_t items, FILE *stream), \
             (data, room, size, items, stream), stream, size * items, size * result)
ITEMS(fread, READ)
ITEMS(fread_unlocked, READ)
ITEMS(fwrite, WRITE)
ITEMS(fwrite_unlocked, WRITE)
CHECKED_ITEMS(__fread_chk)
CHECKED_ITEMS(__fread_unlocked_chk)

/* Lines give no length, and measuring one would read it. How far the cursor went, around the buffer, does. */
static inline int64_t travelled(struct stream_call begun, const FILE *stream, enum direction direction) {
    int64_t bytes = (int64_t)((uintptr_t)cursor_of(stream, direction) - (uintptr_t)begun.cursor);
    if (!begun.cursor)
        return cursor_of(stream, direction) - stream->_IO_buf_base;
    return bytes > 0 ? bytes : bytes + (stream->_IO_buf_end - stream->_IO_buf_base);
}
TRANSFER(ALWAYS, char *, fgets, READ, (char *line, int size, FILE *stream), (line, size, stream), stream, LINE_BYTES,
         result ? travelled(begun, stream, READ) : 0)
TRANSFER(GLIBC(2.4), char *, __fgets_chk, READ, (char *line, size_t room, int size, FILE *stream), (line, room, size, stream),
         stream, LINE_BYTES, result ? travelled(begun, stream, READ) : 0)
TRANSFER(ALWAYS, int, fputs, WRITE, (const char *text, FILE *stream), (text, stream), stream, LINE_BYTES,
         result < 0 ? 0 : strlen(text))
TRANSFER(ALWAYS, int, puts, WRITE, (const char *text), (text), stdout, LINE_BYTES, result)
TRANSFER(ALWAYS, ssize_t, getline, READ, (char **line, size_t *room, FILE *stream), (line, room, stream), stream,
         LINE_BYTES, result)
#define DELIMITED(NAME)                                                                                                  \
    TRANSFER(ALWAYS, ssize_t, NAME, READ, (char **line, size_t *room, int end, FILE *stream), (line, room, end, stream), \
             stream, LINE_BYTES, result)
DELIMITED(getdelim)
DELIMITED(__getdelim)

TRANSFER(ALWAYS, int, vfprintf, WRITE, (FILE *stream, const char *format, va_list rest), (stream, format, rest), stream,
         LINE_BYTES, result)
TRANSFER(GLIBC(2.3.4), int, __vfprintf_chk, WRITE, (FILE *stream, int level, const char *format, va_list rest),
         (stream, level, format, rest), stream, LINE_BYTES, result)
#define FORMATTED(VERSION, NAME, PARAMETERS, CALL) \
    int wrap_##NAME PARAMETERS;                    \
    BIND(NAME, VERSION)                            \
    int wrap_##NAME PARAMETERS {                   \
        va_list rest;                              \
        va_start(rest, format);                    \
        int result = CALL;                         \
        va_end(rest);                              \
        return result;                             \
    }
FORMATTED(ALWAYS, printf, (const char *format, ...), wrap_vfprintf(stdout, format, rest))
FORMATTED(ALWAYS, fprintf, (FILE *stream, const char *format, ...), wrap_vfprintf(stream, format, rest))
FORMATTED(GLIBC(2.3.4), __printf_chk, (int level, const char *format, ...), wrap___vfprintf_chk(stdout, level, format, rest))
FORMATTED(GLIBC(2.3.4), __fprintf_chk, (FILE *stream, int level, const char *format, ...),
          wrap___vfprintf_chk(stream, level, format, rest))

static void note_seek(struct call call, FILE *stream, off_t offset, int whence) {
    int saved = errno;
    call.descriptor->seek_ns += call.weight ? (now_ns() - call.began) * call.weight : 0;
    call.descriptor->streak = 0;
    call.descriptor->positions[STDIO] = whence == SEEK_SET ? offset : ftello(stream);
    errno = saved;
}

#define SEEK(NAME)                                                      \
    WRAP(ALWAYS, int, NAME, (FILE *stream, off_t offset, int whence)) { \
        struct call call = begin_call(number_of(stream), false);        \
        int error = NEXT(NAME)(stream, offset, whence);                 \
        if (call.descriptor && !error)                                  \
            note_seek(call, stream, offset, whence);                    \
        return error;                                                   \
    }
SEEK(fseek)
SEEK(fseeko)
SEEK(fseeko64)

WRAP(ALWAYS, void, rewind, (FILE *stream)) {
    struct call call = begin_call(number_of(stream), false);
    NEXT(rewind)(stream);
    if (call.descriptor)
        note_seek(call, stream, 0, SEEK_SET);
}

WRAP(ALWAYS, int, fflush, (FILE *stream)) {
    bool pending = number_of(stream) >= 0 && stream->_IO_write_ptr > stream->_IO_write_base;
    struct call call = begin_call(pending ? stream->_fileno : -1, false);
    int result = NEXT(fflush)(stream);
    if (call.descriptor)
        count_flush(call, STDIO);
    return result;
}

#define CLOSE(RESULT, NAME, PARAMETERS, ARGUMENTS) \
    WRAP(ALWAYS, RESULT, NAME, PARAMETERS) {       \
        forget_descriptor(number_of(stream));      \
        return NEXT(NAME) ARGUMENTS;               \
    }
CLOSE(int, fclose, (FILE *stream), (stream))
CLOSE(int, pclose, (FILE *stream), (stream))
CLOSE(FILE *, freopen, (const char *path, const char *mode, FILE *stream), (path, mode, stream))
CLOSE(FILE *, freopen64, (const char *path, const char *mode, FILE *stream), (path, mode, stream))
#endif
