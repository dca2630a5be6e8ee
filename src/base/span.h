/* Spans of the profile: what a thread was doing, from when to when. While no profile is being
 * taken, a span costs one load and two branches. */
#ifndef LS_BASE_SPAN_H
#define LS_BASE_SPAN_H

#include <lockstep/base.h>

#include <stdatomic.h>

typedef struct ls__span {
    const char *category;
    const char *name;
    int64_t start; /* nanoseconds of CLOCK_REALTIME, or 0 if the span is not being recorded */
} ls__span;

/* For the two functions below. */
extern atomic_bool ls__is_profiling;
int64_t ls__span_clock(void);
void ls__span_write(ls__span span);

/* The two strings must last until the span ends, and are cut at 120 bytes. */
static inline ls__span ls__span_begin(const char *category, const char *name) {
    bool is_on = atomic_load_explicit(&ls__is_profiling, memory_order_relaxed);
    return (ls__span){category, name, is_on ? ls__span_clock() : 0};
}

/* The span is shown on the thread that ends it. This never sets an error. */
static inline void ls__span_end(ls__span span) {
    if (span.start != 0) {
        ls__span_write(span);
    }
}

#endif
