/* The library's side of the per-thread warnings. */
#ifndef LS_BASE_WARNING_H
#define LS_BASE_WARNING_H

#include <lockstep/base.h>

enum { LS__MAX_WARNINGS = 8, LS__WARNING_BYTES = 256 };

/* A thread's warnings as a value, to carry them to another thread. */
typedef struct ls__warnings {
    int count;
    char messages[LS__MAX_WARNINGS][LS__WARNING_BYTES];
} ls__warnings;

/* Moves this thread's warnings into `taken`. */
void ls__warnings_take(ls__warnings *taken);

/* Raises each of them on this thread. */
void ls__warnings_replay(const ls__warnings *warnings);

#endif
