#include "base/shape.h"

#include <inttypes.h>

bool ls__shape_check(const char *op, const ls_shape *shape) {
    if (shape->ndim < 0 || shape->ndim > LS_MAX_DIMS) {
        ls_error_set(LS_ERR_ARGUMENT, "%s: a shape has 0 to %d dimensions, not %d", op, LS_MAX_DIMS,
                     shape->ndim);
        return false;
    }
    /* A size of 0 counts as 1 here, since strides multiply the other sizes all the same. */
    int64_t extent = 1;
    for (int d = 0; d < shape->ndim; d++) {
        int64_t size = ls__max(shape->dims[d], 1);
        if (shape->dims[d] < 0) {
            ls_error_set(LS_ERR_ARGUMENT, "%s: shape %s has a negative size", op,
                         ls__shape_phrase(shape).text);
            return false;
        }
        if (__builtin_mul_overflow(extent, size, &extent) || extent > LS__MAX_ELEMENTS) {
            ls_error_set(LS_ERR_ARGUMENT, "%s: shape %s has more than 2^48 elements", op,
                         ls__shape_phrase(shape).text);
            return false;
        }
    }
    return true;
}

static int64_t size_from_end(const ls_shape *shape, int back) {
    return back <= shape->ndim ? shape->dims[shape->ndim - back] : 1;
}

bool ls__shape_broadcast(const ls_shape *a, const ls_shape *b, ls_shape *result) {
    *result = (ls_shape){.ndim = a->ndim > b->ndim ? a->ndim : b->ndim};
    for (int back = 1; back <= result->ndim; back++) {
        int64_t size_a = size_from_end(a, back);
        int64_t size_b = size_from_end(b, back);
        if (size_a != size_b && size_a != 1 && size_b != 1) {
            return false;
        }
        result->dims[result->ndim - back] = size_a == 1 ? size_b : size_a;
    }
    return true;
}

bool ls__shape_expands_to(const ls_shape *from, const ls_shape *to) {
    ls_shape both;
    return ls__shape_broadcast(from, to, &both) && ls__shape_equal(&both, to);
}

ls__phrase ls__shape_phrase(const ls_shape *shape) {
    ls__phrase phrase = {"["};
    for (int d = 0; d < shape->ndim && d < LS_MAX_DIMS; d++) {
        ls__text_append(phrase.text, sizeof phrase.text, "%s%" PRId64, d == 0 ? "" : ", ",
                        shape->dims[d]);
    }
    ls__text_append(phrase.text, sizeof phrase.text, "]");
    return phrase;
}
