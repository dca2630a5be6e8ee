/* The windows of convolutions and pools, along one axis of an image. */
#ifndef LS_DEVICE_WINDOWS_H
#define LS_DEVICE_WINDOWS_H

#include "base/shape.h"

/* Tap t of window o reads position o * stride - padding + t * dilation. */
typedef struct ls__sweep {
    int64_t in;   /* positions */
    int64_t out;  /* windows */
    int64_t size; /* taps; for a pool, 0 fits the windows to `in` and `out` */
    int64_t stride;
    int64_t padding;
    int64_t dilation;
} ls__sweep;

static inline int64_t ls__tap_position(const ls__sweep *sweep, int64_t window, int64_t tap) {
    return window * sweep->stride - sweep->padding + tap * sweep->dilation;
}

/* The taps of one window that land inside the image. */
typedef struct ls__window {
    int64_t first; /* a position; the others follow at the sweep's dilation */
    int64_t count;
    int64_t padded_count; /* with those that land on padding */
} ls__window;

static inline ls__window ls__window_at(const ls__sweep *sweep, int64_t index) {
    if (sweep->size == 0) {
        int64_t first = index * sweep->in / sweep->out;
        int64_t count = ls__divide_up((index + 1) * sweep->in, sweep->out) - first;
        return (ls__window){first, count, count};
    }
    int64_t start = ls__tap_position(sweep, index, 0);
    int64_t skipped = ls__divide_up(ls__max(-start, 0), sweep->dilation);
    int64_t end = ls__divide_up(sweep->in - start, sweep->dilation);
    int64_t padded_end = ls__divide_up(sweep->in + sweep->padding - start, sweep->dilation);
    return (ls__window){start + skipped * sweep->dilation, ls__min(end, sweep->size) - skipped,
                        ls__min(padded_end, sweep->size)};
}

#endif
