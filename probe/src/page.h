/* The page that a process shares with the agent. probe/page.py has the same layout.
 *
 * Neither side trusts it. The probe keeps its own keys and pointers in private memory, and obeys only
 * commands that carry the right check and whose lease has not run out. */
#pragma once
#include <stdint.h>

#define PAGE_VERSION 1
#define SLOTS 1024
#define VARIABLES 64
#define NAME_BYTES 256
#define BLAS_TIDS 256

/* A value in the low half, and in the high half a check of that value and of the command's place. */
typedef uint64_t command;

enum kind { UNUSED, OPENMP, MPI, NAMED, SENSOR, WHOLE_KNOB, REAL_KNOB };
enum state { OFF, ON, DECLINED };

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

struct page {
    uint64_t version;
    uint64_t regions, region_ns, barriers; /* of outermost regions */
    uint64_t mpi_calls, mpi_ns, mpi_bytes, mpi_collectives, mpi_steps;
    uint64_t mpi_since; /* when the call in progress began, or 0: a rank may wait in one for minutes */
    uint64_t reports;
    double progress;
    uint64_t team, slots_used, variables_used, overflowed;
    uint64_t spin_state, spin_threads, stack_bytes; /* stopping the spin takes this many such threads */
    uint64_t blas_state, blas_asked;

    command lease; /* when the others lapse, in tenths of a second on CLOCK_MONOTONIC */
    command stop_spin, blas_threads;
    command vetted; /* how many OpenMP slots there were when the agent found all of them shrinkable */

    char program[16];
    uint32_t blas_tids[BLAS_TIDS];
    struct slot slots[SLOTS];
    struct variable variables[VARIABLES];
    char names[SLOTS][NAME_BYTES]; /* for OpenMP, the library's path */
};
