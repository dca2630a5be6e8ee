#include "ops/reduction.h"

bool ls__read_dims(const char *op, ls_tensor *x, const ls_dims_opts *given, ls__reduced *reduced) {
    ls_dims_opts opts = LS_DEFAULTS(ls_dims_opts);
    if (!ls__check_one(op, x) || !ls__options_read(op, &opts, given) ||
        !ls__option_in_range(op, "the number of dims", opts.dims.ndim, 0, LS_MAX_DIMS)) {
        return false;
    }
    const ls_shape *shape = &x->layout.shape;
    *reduced = (ls__reduced){
        .input = *shape, .kept = *shape, .terms = 1, .keeping = {sizeof opts, opts.dims, true}};
    for (int i = 0; i < opts.dims.ndim; i++) {
        int64_t dim = opts.dims.dims[i] + (opts.dims.dims[i] < 0 ? shape->ndim : 0);
        if (dim < 0 || dim >= shape->ndim || reduced->is_named[dim]) {
            ls_error_set(LS_ERR_ARGUMENT, "%s: %s are not distinct dimensions of %s", op,
                         ls__shape_phrase(&opts.dims).text, ls__tensor_phrase(x).text);
            return false;
        }
        reduced->is_named[dim] = true;
    }
    for (int d = 0; d < shape->ndim; d++) {
        reduced->is_named[d] |= opts.dims.ndim == 0;
        if (reduced->is_named[d]) {
            reduced->terms *= shape->dims[d];
            reduced->kept.dims[d] = 1;
        }
        if (!reduced->is_named[d] || opts.keepdim) {
            reduced->result.dims[reduced->result.ndim++] = reduced->kept.dims[d];
        }
    }
    return true;
}

ls__fold_args ls__fold_along(const ls_tensor *x, int first, int end) {
    const ls_shape *shape = &x->layout.shape;
    return (ls__fold_args){x->dtype, ls__size_between(shape, 0, first),
                           ls__size_between(shape, first, end),
                           ls__size_between(shape, end, shape->ndim), ls__data(x)};
}

/* Neighbouring dimensions fold in one pass. The last go first, since rows are the fastest. */
ls_tensor *ls__fold_to(ls__fold_kernel kernel, ls_tensor *x, const ls_shape *kept) {
    for (int end = kept->ndim; end > 0 && x != NULL; end--) {
        ls_shape shape = x->layout.shape;
        int first = end;
        while (first > 0 && kept->dims[first - 1] == 1) {
            shape.dims[--first] = 1;
        }
        ls__fold_args args = ls__fold_along(x, first, end);
        if (args.count != 1) {
            x = ls__empty_beside(x, x->dtype, shape);
            if (x != NULL) {
                args.out = ls__data(x);
                kernel(&args);
            }
        }
    }
    return x;
}

ls_dtype ls__sum_type(ls_dtype dtype) {
    return ls__dtype_is_float(dtype) ? ls__dtype_wide(dtype) : LS_INT64;
}
