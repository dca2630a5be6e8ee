#ifndef LS_BASE_CLOCK_H
#define LS_BASE_CLOCK_H

#include <time.h>

/* Seconds on a clock that never goes back. */
static inline double ls__now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static inline struct timespec ls__timespec(double seconds) {
    time_t whole = (time_t)seconds;
    return (struct timespec){.tv_sec = whole, .tv_nsec = (long)((seconds - (double)whole) * 1e9)};
}

/* May return early if a signal arrives. */
static inline void ls__sleep(double seconds) {
    struct timespec span = ls__timespec(seconds);
    nanosleep(&span, NULL);
}

#endif
