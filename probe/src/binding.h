/* How a wrapper takes the place of a function, and of no other function with that name.
 *
 * Each wrapper is exported under a hidden symbol version (name@VERSION, with one @). glibc binds to it only the
 * references that ask for that version, so a program's own `getline` stays its own. dlsym never sees such a
 * symbol, so a program that asks whether MPI is loaded gets the true answer. musl binds nothing to it. */
#pragma once
#include "probe.h"

/* References with no version at all, as to MPI, bind only to the first version of versions.map. */
#define UNVERSIONED "UNVERSIONED"

#define BIND_AS(ALIAS, NAME, VERSION)                                                  \
    EXPORT extern __typeof__(wrap_##NAME) ALIAS __attribute__((alias("wrap_" #NAME))); \
    __asm__(".symver " #ALIAS "," #NAME "@" VERSION);
#define BIND_NUMBERED(NUMBER, NAME, VERSION) BIND_AS(bound_##NAME##_##NUMBER, NAME, VERSION)
#define BIND_COUNTED(NUMBER, NAME, VERSION) BIND_NUMBERED(NUMBER, NAME, VERSION)
/* Exports the function wrap_NAME, defined in this file, as NAME@VERSION. */
#define BIND(NAME, VERSION) BIND_COUNTED(__COUNTER__, NAME, VERSION)

/* GLIBC gives the version of a function that x86-64 has had since that release. Elsewhere none is wrapped. */
#if defined __GLIBC__ && defined __x86_64__
#define WRAPS_LIBC
#define GLIBC(RELEASE) "GLIBC_" #RELEASE
#elif defined __GLIBC__ && defined __aarch64__
#define WRAPS_LIBC
#define GLIBC(RELEASE) "GLIBC_2.17"
#endif
#define ALWAYS GLIBC(2.2.5)

/* Declares NEXT(NAME), the function that the probe hides. It is looked up at once, as a signal handler could not. */
#define FOLLOWING(RESULT, NAME, PARAMETERS) \
    static RESULT(*next_##NAME) PARAMETERS; \
    __attribute__((constructor)) static void find_##NAME(void) { next_##NAME = following_function(#NAME); }
#define NEXT(NAME) (next_##NAME ? next_##NAME : (find_##NAME(), next_##NAME))

/* Begins the definition of a wrapper for one of the C library's functions. */
#define WRAP(VERSION, RESULT, NAME, PARAMETERS) \
    FOLLOWING(RESULT, NAME, PARAMETERS)         \
    RESULT wrap_##NAME PARAMETERS;              \
    BIND(NAME, VERSION)                         \
    RESULT wrap_##NAME PARAMETERS
