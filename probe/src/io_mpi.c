/* The MPI-IO layer of file I/O, with no MPI header, as in mpi.c. Its offsets count within a view, so patterns
 * come from the system calls that the library makes beneath it. */
#include "files.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#define HANDLES 64

typedef uintptr_t word;
static const char *const FAMILY[] = {"MPI_", NULL};
static struct {
    word handle;
    struct file *file;
    unsigned epoch;
} opened[HANDLES];

static void learn(struct site *site) {
    struct object library;
    site->real = next_function(site->name, site->address, FAMILY);
    if (object_at(site->real, &library))
        site->type_size = object_function(&library, "PMPI_Type_size");
}

static int place_of(word handle) {
    for (int i = 0; i < HANDLES; i++)
        if (LOAD(opened[i].handle) == handle)
            return i;
    return -1;
}

static void note_open(word handle, const char *name) {
    int saved = errno, place = place_of(0);
    char path[PATH_MAX];
    const char *colon = strchr(name, ':'); /* as in "lustre:/scratch/file" */
    if (place >= 0 && (realpath(name, path) || (colon && realpath(colon + 1, path))) &&
        SWAP_IF(opened[place].handle, 0, handle)) {
        opened[place].file = file_at(path);
        opened[place].epoch = epoch;
    }
    errno = saved;
}

static void count(const struct site *site, word handle, enum direction direction, uint64_t began, int64_t items,
                  word type) {
    int size = 0, place = place_of(handle);
    if (place < 0 || !opened[place].file || opened[place].epoch != epoch)
        return;
    struct tally *tally = &opened[place].file->tallies[MPI_IO][direction];
    ADD(tally->ns, now_ns() - began);
    ADD(tally->calls, 1);
    if (items > 0 && !site->type_size(type, &size) && size > 0)
        ADD(tally->bytes, (uint64_t)items * (uint64_t)size);
}

#define FIND(NAME)                                                                        \
    struct site spare;                                                                    \
    const struct site *site = site_at(__builtin_return_address(0), #NAME, learn, &spare); \
    __typeof__(wrap_##NAME) *real = site->real;                                           \
    if (!real)                                                                            \
        return -1

int wrap_MPI_File_open(word group, const char *name, word mode, word info, word *handle) {
    FIND(MPI_File_open);
    int error = real(group, name, mode, info, handle);
    if (!error && site->type_size && epoch)
        note_open(*handle, name);
    return error;
}
BIND(MPI_File_open, UNVERSIONED)

int wrap_MPI_File_close(word *handle) {
    FIND(MPI_File_close);
    int place = site->type_size && handle ? place_of(*handle) : -1;
    if (place >= 0)
        STORE(opened[place].handle, 0);
    return real(handle);
}
BIND(MPI_File_close, UNVERSIONED)

#define WRAPPER(NAME, COUNT, DIRECTION, PARAMETERS, ARGUMENTS)         \
    int wrap_##NAME PARAMETERS {                                       \
        FIND(NAME);                                                    \
        uint64_t began = epoch ? now_ns() : 0;                         \
        int error = real ARGUMENTS;                                    \
        if (!error && site->type_size)                                 \
            count(site, handle, DIRECTION, began, (COUNT)items, type); \
        return error;                                                  \
    }                                                                  \
    BIND(NAME, UNVERSIONED)
/* MPI 4 adds a form of each, with counts of 64 bits. */
#define TRANSFER(NAME, DIRECTION, PARAMETERS, ARGUMENTS) \
    WRAPPER(NAME, int, DIRECTION, PARAMETERS, ARGUMENTS) \
    WRAPPER(NAME##_c, int64_t, DIRECTION, PARAMETERS, ARGUMENTS)
#define ONWARD(NAME, DIRECTION)                                                                        \
    TRANSFER(MPI_File_##NAME, DIRECTION, (word handle, word data, word items, word type, word status), \
             (handle, data, items, type, status))
#define PLACED(NAME, DIRECTION)                                                                                     \
    TRANSFER(MPI_File_##NAME, DIRECTION, (word handle, word offset, word data, word items, word type, word status), \
             (handle, offset, data, items, type, status))
#define CALLS(VERB, DIRECTION)        \
    ONWARD(VERB, DIRECTION)           \
    ONWARD(VERB##_all, DIRECTION)     \
    ONWARD(VERB##_shared, DIRECTION)  \
    ONWARD(VERB##_ordered, DIRECTION) \
    ONWARD(i##VERB, DIRECTION)        \
    PLACED(VERB##_at, DIRECTION)      \
    PLACED(VERB##_at_all, DIRECTION)  \
    PLACED(i##VERB##_at, DIRECTION)
CALLS(read, READ)
CALLS(write, WRITE)
