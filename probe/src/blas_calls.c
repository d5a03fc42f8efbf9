/* Limits MKL and BLIS. Each asks itself, at every call, how many threads to use, and the probe lowers that answer.
 * The program's own setting is never written, so there is nothing to restore. Nothing is redirected until the agent
 * first asks for a limit. */
#include "tables.h"

#include <string.h>

/* The first copy of MKL's threading layer, or of BLIS, that ran a parallel call. */
struct asker {
    struct object library;
    enum { UNSEEN, LEARNING, SEEN, TAKEN } state;
};

static struct asker mkl, blis;
static int (*mkl_threads)(void), (*mkl_domain_threads)(int);
static void (*blis_settings)(void *), (*blis_set_for_call)(long, void *), (*blis_set)(long);
static long (*blis_threads)(void);

static int granted(enum library kind, int asked) {
    struct page *page = get_page();
    if (!page || asked < 2) /* which MKL also answers inside a region */
        return asked;
    int limit = LOAD(page->blas_threads) ? (int)obey(page, &page->blas_threads, now_ns()) : 0;
    bool limited = limit > 0 && limit < asked;
    ADD(page->blas_calls, 1);
    STORE(page->blas_asked, (uint64_t)asked);
    set_flag(&page->limited, kind, limited);
    return limited ? limit : asked;
}

static void learn_caller(struct site *site) {
    struct object caller;
    site->inside_mkl = object_at(site->address, &caller) &&
                       (caller.dynamic == mkl.library.dynamic || strstr(caller.path, "libmkl_core"));
}

/* The program's own question gets its own setting, which it may save and restore. */
static int answer_mkl(const void *caller, int asked) {
    struct site spare;
    return site_at(caller, "mkl", learn_caller, &spare)->inside_mkl ? granted(MKL, asked) : asked;
}

static int limited_mkl_threads(void) { return answer_mkl(__builtin_return_address(0), mkl_threads()); }

static int limited_mkl_domain_threads(int domain) {
    return answer_mkl(__builtin_return_address(0), mkl_domain_threads(domain));
}

static void limited_blis_settings(void *for_call) {
    int asked = (int)blis_threads(), threads = granted(BLIS, asked);
    if (threads != asked && !blis_set_for_call) { /* before BLIS 1.0 */
        blis_set(threads);
        blis_settings(for_call);
        blis_set(asked);
        return;
    }
    blis_settings(for_call);
    if (threads != asked)
        blis_set_for_call(threads, for_call);
}

static bool take_calls(const struct asker *asker) {
    const struct object *library = &asker->library;
    if (asker == &mkl) {
        mkl_threads = object_function(library, "mkl_serv_get_max_threads");
        mkl_domain_threads = object_function(library, "mkl_serv_domain_get_max_threads");
        return mkl_threads && redirect(library, "mkl_serv_get_max_threads", limited_mkl_threads) &&
               redirect(library, "mkl_serv_domain_get_max_threads", limited_mkl_domain_threads);
    }
    blis_settings = object_function(library, "bli_rntm_init_from_global");
    blis_set_for_call = object_function(library, "bli_rntm_set_num_threads");
    blis_set = object_function(library, "bli_thread_set_num_threads");
    blis_threads = object_function(library, "bli_thread_get_num_threads");
    return blis_set && blis_threads && redirect(library, "bli_rntm_init_from_global", limited_blis_settings);
}

bool mkl_loaded(void) { return following_function("mkl_serv_domain_get_max_threads") || LOAD(mkl.state); }

struct asker *asker_at(const void *address) {
    struct object library;
    if (!object_at(address, &library))
        return NULL;
    bool is_mkl = strstr(library.path, "libmkl_") && object_function(&library, "mkl_serv_domain_get_max_threads");
    struct asker *asker = is_mkl ? &mkl : object_function(&library, "bli_rntm_init_from_global") ? &blis : NULL;
    if (asker && SWAP_IF(asker->state, UNSEEN, LEARNING)) {
        asker->library = library;
        STORE(asker->state, SEEN);
    }
    return asker && LOAD(asker->state) >= SEEN && asker->library.dynamic == library.dynamic ? asker : NULL;
}

void note_blas_call(struct page *page, struct asker *asker, unsigned team) {
    if (LOAD(asker->state) != SEEN)
        return;
    ADD(page->blas_calls, 1);
    STORE(page->blas_asked, team);
    if (LOAD(page->blas_threads) && obey(page, &page->blas_threads, now_ns()) && SWAP_IF(asker->state, SEEN, TAKEN)) {
        int saved = errno;
        if (!take_calls(asker))
            STORE(page->blas_declined, 1);
        errno = saved;
    }
}

/* BLIS on pthreads starts its threads afresh for each call. */
void note_blis_thread(struct asker *asker) {
    struct page *page = get_page();
    long (*threads)(void) = object_function(&asker->library, "bli_thread_get_num_threads");
    if (page && threads && (int)threads() > 1)
        note_blas_call(page, asker, (unsigned)threads());
}
