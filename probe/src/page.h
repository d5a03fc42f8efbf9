/* The page that a process shares with the agent. probe/page.py has the same layout.
 *
 * Neither side trusts it. The probe keeps its own keys and pointers in private memory, and obeys only
 * commands that carry the right check and whose lease has not run out. */
#pragma once
#include <stdint.h>

#define PAGE_VERSION 2
#define SLOTS 1024
#define VARIABLES 64
#define NAME_BYTES 256
#define BLAS_TIDS 256
#define FILES 128
#define PATH_BYTES 1024
#define WINDOW 64
#define PAST_WINDOWS 8
#define ROUTE_STEPS 32768
#define FORECASTS 4
#define FORECAST_STEPS 16384

/* A value in the low half, and in the high half a check of that value and of the command's place. */
typedef uint64_t command;

enum kind { UNUSED, OPENMP, MPI, NAMED, SENSOR, WHOLE_KNOB, REAL_KNOB };
enum library { OPENBLAS = 1, MKL = 2, BLIS = 4 };
enum spin { BY_REFLEX, STOP_SPIN, KEEP_SPIN }; /* only STOP_SPIN needs a lease */
enum waiter { OPENMP_TEAM = 1, OPENBLAS_POOL = 2, MPI_RANK = 4 };
enum refusal { NO_REFUSAL, COUNT_UNKNOWN, TIMEOUT_UNKNOWN, ENDLESS_BLOCKTIME, HURTS_MKL, NO_THREAD_TO_SPARE };

/* A parallel region, an MPI call or a named region. */
struct slot {
    uint64_t kind, offset, team, count, total_ns;
    double squares;
    uint64_t min_ns, max_ns, bytes, shrunk;
    command threads;
};

/* One of the program's own sensors or knobs. */
struct variable {
    uint64_t kind, tuned;
    double value, fallback, low, high;
    command setting;
    char name[64], choices[NAME_BYTES];
};

enum layer { SYSTEM, STDIO, MPI_IO, LAYERS };
enum direction { READ, WRITE, DIRECTIONS };

struct tally {
    uint64_t calls, bytes, ns;
};

struct access {
    uint64_t offset;
    uint32_t size, direction;
};

/* A run of reads that began with a jump: its first block of 4 KiB in the low 40 bits, its length in blocks in
 * the next 16, and its file's place in the top 8. */
typedef uint64_t step;

struct file {
    struct tally tallies[LAYERS][DIRECTIONS];
    uint64_t spills[DIRECTIONS]; /* stdio calls that reached the kernel */
    uint64_t syncs, stall_ns;
    uint64_t prefetches, unprefetched, drops; /* how often each hint was followed */
    uint64_t extent, accesses, ready, thread;
    command prefetch; /* a depth, and from bit 16 the number of a forecast, or 0 to follow a stride */
    command no_readahead, drop_behind;
    struct access window[WINDOW];             /* a ring */
    struct access past[PAST_WINDOWS][WINDOW]; /* evenly spread over its accesses */
    char path[PATH_BYTES];
};

struct page {
    uint64_t version;
    uint64_t regions, region_ns, barriers; /* of outermost regions */
    uint64_t mpi_calls, mpi_ns, mpi_bytes, mpi_collectives, mpi_steps;
    uint64_t mpi_since; /* when the call in progress began, or 0: a rank may wait in one for minutes */
    uint64_t mpi_slot, mpi_caller; /* of the latest call: one more than its slot's index, and its return address */
    uint64_t nested_regions;       /* those with a team of their own inside another's */
    uint64_t reports;
    double progress;
    uint64_t team, slots_used, variables_used, overflowed;
    uint64_t spinners, stopped;          /* the waiters whose spin can be stopped, and those whose spin is */
    uint64_t spin_refusal;               /* why another's cannot */
    uint64_t reflex_began, reflex_until; /* of the latest reflex, in nanoseconds on CLOCK_MONOTONIC */
    uint64_t limited, blas_declined;     /* the BLAS libraries that are held to a limit, and whether one cannot be */
    uint64_t blas_asked, blas_calls;     /* the threads that one would use, and the calls of MKL and BLIS */
    uint64_t openblas_calls;             /* since the process was first crowded */
    uint64_t file_calls, file_bytes, file_stall_ns; /* estimated from the calls that are timed */
    uint64_t files_used, route_steps;
    uint64_t files_opened; /* how often a regular file came into use */

    command lease; /* when the others lapse, in tenths of a second on CLOCK_MONOTONIC */
    command stop_spin, blas_threads;
    command own_cpus; /* whether each thread of its team has been given a CPU of its own */
    command agent;  /* its PID: reflexes end with it */
    command vetted; /* how many OpenMP slots there were when the agent found all of them shrinkable */

    char program[16];
    uint32_t blas_tids[BLAS_TIDS];
    struct slot slots[SLOTS];
    struct variable variables[VARIABLES];
    char names[SLOTS][NAME_BYTES]; /* for OpenMP, the library's path */

    struct tally other_files[LAYERS][DIRECTIONS];
    struct file files[FILES];
    step route[ROUTE_STEPS];                   /* a ring */
    step forecasts[FORECASTS][FORECAST_STEPS]; /* from the agent; each ends at a 0 */
};
