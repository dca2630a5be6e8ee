#include "ops/op.h"

/* Sums dimensions [first, end) of a contiguous tensor, leaving them with size 1. */
static ls_tensor *sum_run(const ls_tensor *x, int first, int end) {
    ls_shape shape = x->layout.shape;
    ls__sum_args args = {x->dtype, 1, 1, 1, ls__data(x), NULL};
    for (int d = 0; d < shape.ndim; d++) {
        if (d < first) {
            args.outer *= shape.dims[d];
        } else if (d >= end) {
            args.inner *= shape.dims[d];
        } else {
            args.count *= shape.dims[d];
            shape.dims[d] = 1;
        }
    }
    ls_tensor *out = ls__empty_beside(x, x->dtype, shape);
    if (out != NULL) {
        args.out = ls__data(out);
        ls__kernels_for(x)->sum(&args);
    }
    return out;
}

ls_tensor *ls__sum_to_shape(ls_tensor *x, ls_shape shape) {
    if (x == NULL) {
        return NULL;
    }
    const ls_shape *from = &x->layout.shape;
    int added = from->ndim - shape.ndim;
    bool summed[LS_MAX_DIMS + 1] = {false};
    for (int d = 0; d < from->ndim; d++) {
        summed[d] = d < added || shape.dims[d - added] == 1;
    }
    ls_scope scope = ls_scope_begin();
    /* 16-bit types are summed in float32, and rounded once. */
    ls_tensor *total = ls__packed_as(x, ls__dtype_wide(x->dtype));
    for (int first = 0; first < from->ndim && total != NULL; first++) {
        int end = first;
        while (summed[end]) {
            end++;
        }
        if (end > first) {
            total = sum_run(total, first, end);
            first = end;
        }
    }
    total = ls__packed_as(total, x->dtype);
    if (total == x) {
        total = ls__copy(ls__empty_like(x), x);
    }
    return ls_scope_end_keeping(scope, ls__view(total, ls__row_major(shape, 0)));
}

typedef struct sum_shapes {
    ls_shape input;
    ls_shape kept; /* the input's, with 1 where it is summed */
    ls_shape result;
    double terms; /* in each sum */
} sum_shapes;

static bool read_shapes(const char *op, ls_tensor *x, const ls_sum_opts *given, sum_shapes *out) {
    ls_sum_opts opts = LS_DEFAULTS(ls_sum_opts);
    if (!ls__check_floats(op, 1, (ls__inputs){{x}}) || !ls__options_read(op, &opts, given) ||
        !ls__option_in_range(op, "the number of dims", opts.dims.ndim, 0, LS_MAX_DIMS)) {
        return false;
    }
    int ndim = x->layout.shape.ndim;
    bool named[LS_MAX_DIMS] = {false};
    for (int i = 0; i < opts.dims.ndim; i++) {
        int64_t dim = opts.dims.dims[i] < 0 ? opts.dims.dims[i] + ndim : opts.dims.dims[i];
        if (dim < 0 || dim >= ndim || named[dim]) {
            ls_error_set(LS_ERR_ARGUMENT, "%s: %s are not distinct dimensions of %s", op,
                         ls__shape_phrase(&opts.dims).text, ls__tensor_phrase(x).text);
            return false;
        }
        named[dim] = true;
    }
    *out = (sum_shapes){x->layout.shape, x->layout.shape, LS_SCALAR, 1};
    for (int d = 0; d < ndim; d++) {
        bool summed = named[d] || opts.dims.ndim == 0;
        if (summed) {
            out->terms *= (double)out->input.dims[d];
            out->kept.dims[d] = 1;
        }
        if (!summed || opts.keepdim) {
            out->result.dims[out->result.ndim++] = out->kept.dims[d];
        }
    }
    return true;
}

static void sum_backward(ls__node *node, ls_tensor *const *grads, ls_tensor **input_grads) {
    const sum_shapes *shapes = node->state;
    input_grads[0] = ls_expand(ls_reshape(grads[0], shapes->kept), shapes->input);
}

ls_tensor *ls_sum(ls_tensor *x, const ls_sum_opts *opts) {
    static const ls__node_type type = {"sum", sum_backward, .state_size = sizeof(sum_shapes)};
    sum_shapes shapes;
    if (!read_shapes(type.name, x, opts, &shapes)) {
        return NULL;
    }
    ls_scope scope = ls_scope_begin();
    ls_tensor *out = ls__view(ls__sum_to_shape(x, shapes.kept), ls__row_major(shapes.result, 0));
    ls__node *node = ls__record(&type, out, (ls__inputs){{x}});
    if (node != NULL) {
        *(sum_shapes *)node->state = shapes;
    }
    return ls_scope_end_keeping(scope, out);
}

ls_tensor *ls_mean(ls_tensor *x, const ls_sum_opts *opts) {
    sum_shapes shapes;
    if (!read_shapes("mean", x, opts, &shapes)) {
        return NULL;
    }
    ls_scope scope = ls_scope_begin();
    /* The sum of 16-bit values may overflow where their mean does not. */
    ls_tensor *total = ls_sum(ls_cast(x, ls__dtype_wide(x->dtype)), opts);
    return ls_scope_end_keeping(scope, ls_cast(ls_scale(total, 1 / shapes.terms), x->dtype));
}
