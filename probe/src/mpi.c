/* Counts and times MPI calls, with no MPI header.
 *
 * Open MPI's handles are pointers and MPICH's are ints. On 64-bit Linux either takes one register or stack
 * slot, so every argument is passed on as a word. A call goes to the next MPI_ function, so that another PMPI
 * tool still sees it. */
#include "binding.h"

typedef uintptr_t word;
enum role { POLL, STEP, COLLECTIVE }; /* a poll is repeated while waiting, so it is no progress */

static const char *const FAMILY[] = {"MPI_", "mpi_", NULL};
static PER_THREAD bool inside; /* Fortran bindings may call the C ones */

static void learn(struct site *site) {
    struct object library;
    site->real = next_function(site->name, site->address, FAMILY);
    if (!object_at(site->real, &library))
        return;
    site->type_size = object_function(&library, "PMPI_Type_size");
    /* Serial builds of many programs bring stubs under MPI's names. */
    bool real = site->type_size || object_function(&library, "pmpi_init_");
    struct page *page = real ? get_page() : NULL;
    site->slot = page ? slot_for(page, MPI, site->name, 0) : NULL;
    site->spinner = page ? spinner_for(MPI_RANK, following_function("opal_progress"), learn_open_mpi) : NULL;
}

static uint64_t enter(struct page *page, const struct site *site) {
    uint64_t began = now_ns();
    __atomic_store_n(&page->mpi_since, began, __ATOMIC_RELAXED);
    page->mpi_slot = (uint64_t)(site->slot - page->slots) + 1;
    page->mpi_caller = (uintptr_t)site->address;
    if (site->spinner)
        follow_spin(page, site->spinner, began);
    return began;
}

static void count(const struct site *site, enum role role, uint64_t began, int64_t items, word type) {
    uint64_t ns = now_ns() - began;
    struct page *page = get_page();
    int size = 0;
    if (!page)
        return;
    __atomic_store_n(&page->mpi_since, 0, __ATOMIC_RELAXED);
    record(site->slot, ns);
    ADD(page->mpi_calls, 1);
    ADD(page->mpi_ns, ns);
    if (role != POLL)
        ADD(page->mpi_steps, 1);
    if (role == COLLECTIVE)
        ADD(page->mpi_collectives, 1);
    if (items > 0 && site->type_size && !site->type_size(type, &size) && size > 0) {
        ADD(site->slot->bytes, (uint64_t)items * (uint64_t)size);
        ADD(page->mpi_bytes, (uint64_t)items * (uint64_t)size);
    }
}

#define ARGUMENTS_1(T) T a
#define ARGUMENTS_2(T) ARGUMENTS_1(T), T b
#define ARGUMENTS_3(T) ARGUMENTS_2(T), T c
#define ARGUMENTS_4(T) ARGUMENTS_3(T), T d
#define ARGUMENTS_5(T) ARGUMENTS_4(T), T e
#define ARGUMENTS_6(T) ARGUMENTS_5(T), T f
#define ARGUMENTS_7(T) ARGUMENTS_6(T), T g
#define ARGUMENTS_8(T) ARGUMENTS_7(T), T h
#define ARGUMENTS_9(T) ARGUMENTS_8(T), T i
#define ARGUMENTS_12(T) ARGUMENTS_9(T), T j, T k, T l

#define UNPACK(...) __VA_ARGS__
#define WRAPPER(NAME, PARAMETERS, ARGUMENTS, ROLE, ITEMS, TYPE)                               \
    int wrap_##NAME(UNPACK PARAMETERS) {                                                      \
        struct site spare;                                                                    \
        const struct site *site = site_at(__builtin_return_address(0), #NAME, learn, &spare); \
        __typeof__(wrap_##NAME) *real = site->real;                                           \
        struct page *page = site->slot && !inside ? get_page() : NULL;                        \
        if (!page)                                                                            \
            return real ? real(UNPACK ARGUMENTS) : -1;                                        \
        inside = true;                                                                        \
        uint64_t began = enter(page, site);                                                   \
        int error = real(UNPACK ARGUMENTS);                                                   \
        inside = false;                                                                       \
        count(site, ROLE, began, error ? 0 : (ITEMS), TYPE);                                  \
        return error;                                                                         \
    }                                                                                         \
    BIND(NAME, UNVERSIONED)
/* ITEMS and TYPE give the bytes that this rank contributes. Fortran's calls are counted without them. */
#define CALL(C_NAME, FORTRAN_NAME, N, ROLE, ITEMS, TYPE)                                      \
    WRAPPER(MPI_##C_NAME, (ARGUMENTS_##N(word)), (ARGUMENTS_##N()), ROLE, (int)(ITEMS), TYPE) \
    WRAPPER(mpi_##FORTRAN_NAME##_, (ARGUMENTS_##N(word), word status), (ARGUMENTS_##N(), status), ROLE, 0, 0)
/* To a call that takes counts, MPI 4 adds a form in which they have 64 bits. */
#define COUNTED(C_NAME, FORTRAN_NAME, N, ROLE, ITEMS, TYPE) \
    CALL(C_NAME, FORTRAN_NAME, N, ROLE, ITEMS, TYPE)        \
    WRAPPER(MPI_##C_NAME##_c, (ARGUMENTS_##N(word)), (ARGUMENTS_##N()), ROLE, (int64_t)(ITEMS), TYPE)

/* Asking the size of a type that the call ignores would abort the job. It is ignored with MPI_IN_PLACE (1 in
 * Open MPI, -1 in MPICH), and by the bystanders of an inter-communicator, whose root is negative. */
#define UNLESS_IN_PLACE(buffer, items) ((buffer) == 1 || (buffer) == (word)-1 ? 0 : (items))
#define IF_ROOTED(root, items) ((int)(root) < 0 ? 0 : (items))

COUNTED(Send, send, 6, STEP, b, c)
COUNTED(Ssend, ssend, 6, STEP, b, c)
COUNTED(Bsend, bsend, 6, STEP, b, c)
COUNTED(Rsend, rsend, 6, STEP, b, c)
COUNTED(Isend, isend, 7, STEP, b, c)
COUNTED(Issend, issend, 7, STEP, b, c)
COUNTED(Sendrecv, sendrecv, 12, STEP, b, c)
COUNTED(Sendrecv_replace, sendrecv_replace, 9, STEP, b, c)
COUNTED(Recv, recv, 7, STEP, 0, 0)
COUNTED(Irecv, irecv, 7, STEP, 0, 0)
CALL(Probe, probe, 4, STEP, 0, 0)
CALL(Wait, wait, 2, STEP, 0, 0)
CALL(Waitall, waitall, 3, STEP, 0, 0)
CALL(Waitany, waitany, 4, STEP, 0, 0)
CALL(Waitsome, waitsome, 5, POLL, 0, 0)
CALL(Win_fence, win_fence, 2, COLLECTIVE, 0, 0)
CALL(Iprobe, iprobe, 5, POLL, 0, 0)
CALL(Test, test, 3, POLL, 0, 0)
CALL(Testall, testall, 4, POLL, 0, 0)
CALL(Testany, testany, 5, POLL, 0, 0)
CALL(Barrier, barrier, 1, COLLECTIVE, 0, 0)
CALL(Ibarrier, ibarrier, 2, COLLECTIVE, 0, 0)
COUNTED(Bcast, bcast, 5, COLLECTIVE, IF_ROOTED(d, b), c)
COUNTED(Ibcast, ibcast, 6, COLLECTIVE, IF_ROOTED(d, b), c)
COUNTED(Reduce, reduce, 7, COLLECTIVE, IF_ROOTED(f, c), d)
COUNTED(Allreduce, allreduce, 6, COLLECTIVE, c, d)
COUNTED(Iallreduce, iallreduce, 7, COLLECTIVE, c, d)
COUNTED(Scan, scan, 6, COLLECTIVE, c, d)
COUNTED(Reduce_scatter, reduce_scatter, 6, COLLECTIVE, 0, 0)
COUNTED(Gather, gather, 8, COLLECTIVE, IF_ROOTED(g, UNLESS_IN_PLACE(a, b)), c)
COUNTED(Gatherv, gatherv, 9, COLLECTIVE, IF_ROOTED(h, UNLESS_IN_PLACE(a, b)), c)
COUNTED(Scatter, scatter, 8, COLLECTIVE, IF_ROOTED(g, UNLESS_IN_PLACE(d, e)), f)
COUNTED(Scatterv, scatterv, 9, COLLECTIVE, IF_ROOTED(h, UNLESS_IN_PLACE(e, f)), g)
COUNTED(Allgather, allgather, 7, COLLECTIVE, e, f)
COUNTED(Allgatherv, allgatherv, 8, COLLECTIVE, UNLESS_IN_PLACE(a, b), c)
COUNTED(Alltoall, alltoall, 7, COLLECTIVE, e, f)
COUNTED(Alltoallv, alltoallv, 9, COLLECTIVE, 0, 0)
