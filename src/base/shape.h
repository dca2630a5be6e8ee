/* Arithmetic on shapes, for tensors and for the buffers of collectives. */
#ifndef LS_BASE_SHAPE_H
#define LS_BASE_SHAPE_H

#include <lockstep/base.h>

#include "base/text.h"

/* The most elements in one tensor or buffer. Their bytes cannot overflow an int64_t. */
#define LS__MAX_ELEMENTS (INT64_C(1) << 48)

/* False, with an error, for too many dimensions or elements, or a negative size. */
bool ls__shape_check(const char *op, const ls_shape *shape);

static inline int64_t ls__shape_numel(const ls_shape *shape) {
    int64_t count = 1;
    for (int d = 0; d < shape->ndim; d++) {
        count *= shape->dims[d];
    }
    return count;
}

static inline bool ls__shape_equal(const ls_shape *a, const ls_shape *b) {
    if (a->ndim != b->ndim) {
        return false;
    }
    for (int d = 0; d < a->ndim; d++) {
        if (a->dims[d] != b->dims[d]) {
            return false;
        }
    }
    return true;
}

/* Aligns the shapes at their last dimension and stretches sizes of 1. False if they disagree. */
bool ls__shape_broadcast(const ls_shape *a, const ls_shape *b, ls_shape *result);

/* Whether broadcasting can turn `from` into exactly `to`. */
bool ls__shape_expands_to(const ls_shape *from, const ls_shape *to);

/* "[2, 3]" */
ls__phrase ls__shape_phrase(const ls_shape *shape);

static inline int64_t ls__min(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t ls__max(int64_t a, int64_t b) {
    return a > b ? a : b;
}

static inline int64_t ls__divide_up(int64_t value, int64_t unit) {
    return (value + unit - 1) / unit;
}

static inline int64_t ls__round_up(int64_t value, int64_t unit) {
    return ls__divide_up(value, unit) * unit;
}

/* Where part `index` starts when `total` items are cut into `parts` runs that differ by at most
 * one. Part `parts` starts at `total`. */
static inline int64_t ls__part_start(int64_t total, int64_t parts, int64_t index) {
    return total / parts * index + ls__min(index, total % parts);
}

#endif
