#include "ops/sweep.h"

#include <inttypes.h>

/* Small enough that its product with a tensor's size cannot overflow. */
enum { LARGEST_OPTION = 16384 };

bool ls__read_pair(const char *op, const char *name, ls_shape given, int64_t least,
                   int64_t pair[2]) {
    if (given.ndim < 1 || given.ndim > 2) {
        ls_error_set(LS_ERR_ARGUMENT, "%s: %s takes one number or two, not %d", op, name,
                     given.ndim);
        return false;
    }
    pair[0] = given.dims[0];
    pair[1] = given.dims[given.ndim - 1];
    return ls__option_in_range(op, name, (double)pair[0], (double)least, LARGEST_OPTION) &&
           ls__option_in_range(op, name, (double)pair[1], (double)least, LARGEST_OPTION);
}

bool ls__read_sweeps(const char *op, ls_shape stride, ls_shape padding, ls_shape dilation,
                     ls__sweep sweeps[2]) {
    int64_t strides[2];
    int64_t paddings[2];
    int64_t dilations[2];
    if (!ls__read_pair(op, "the stride", stride, 1, strides) ||
        !ls__read_pair(op, "the padding", padding, 0, paddings) ||
        !ls__read_pair(op, "the dilation", dilation, 1, dilations)) {
        return false;
    }
    for (int axis = 0; axis < 2; axis++) {
        sweeps[axis] = (ls__sweep){
            .stride = strides[axis], .padding = paddings[axis], .dilation = dilations[axis]};
    }
    return true;
}

int64_t ls__window_reach(const ls__sweep *sweep) {
    return (sweep->size - 1) * sweep->dilation + 1;
}

bool ls__count_windows(const char *op, ls__sweep sweeps[2], bool ceil_mode) {
    for (ls__sweep *s = sweeps; s < sweeps + 2; s++) {
        int64_t slack = s->in + 2 * s->padding - ls__window_reach(s);
        slack += ceil_mode ? s->stride - 1 : 0;
        if (slack < 0) {
            ls_error_set(LS_ERR_ARGUMENT,
                         "%s: a window that spans %" PRId64 " does not fit %" PRId64
                         " positions with a padding of %" PRId64,
                         op, ls__window_reach(s), s->in, s->padding);
            return false;
        }
        s->out = slack / s->stride + 1;
        /* The window that rounding up adds must start before the far padding. */
        if (ceil_mode && ls__tap_position(s, s->out - 1, 0) >= s->in) {
            s->out--;
        }
    }
    return true;
}
