/* Variables, numbers and small files, with no malloc and no stdio. */
#include "probe.h"

#include <fcntl.h>
#include <string.h>

const char *variable_in(char *const *environment, const char *name) {
    size_t length = strlen(name);
    for (; environment && *environment; environment++)
        if (!strncmp(*environment, name, length) && (*environment)[length] == '=')
            return *environment + length + 1;
    return NULL;
}

uint64_t parse_number(const char **text) {
    uint64_t number = 0;
    while (**text == ' ' || **text == '\t')
        ++*text;
    for (; **text >= '0' && **text <= '9'; ++*text)
        number = 10 * number + (uint64_t)(**text - '0');
    return number;
}

char *append_number(char *end, uint64_t number) {
    if (number >= 10)
        end = append_number(end, number / 10);
    *end++ = (char)('0' + number % 10);
    *end = 0;
    return end;
}

int open_to_read(const char *path) {
    return (int)syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
}

bool read_text(const char *path, char *text, size_t size) {
    int file = open_to_read(path);
    if (file < 0)
        return false;
    long length = syscall(SYS_read, file, text, size - 1);
    syscall(SYS_close, file);
    text[length > 0 ? length : 0] = 0;
    return length > 0;
}
