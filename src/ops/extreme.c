/* The largest and the smallest elements, and where they stand. */
#include "ops/indexing.h"
#include "ops/reduction.h"

typedef enum extreme { LARGEST, SMALLEST } extreme;

static ls__fold_kernel kernel_of(const ls_tensor *x, extreme wanted) {
    return wanted == LARGEST ? ls__kernels_for(x)->largest : ls__kernels_for(x)->smallest;
}

static bool check_some(const char *name, const ls_tensor *x, int64_t terms) {
    if (terms == 0) {
        ls_error_set(LS_ERR_ARGUMENT, "%s: the dimensions to reduce in %s have no elements", name,
                     ls__tensor_phrase(x).text);
    }
    return terms > 0;
}

enum { SAVED_X, SAVED_OUT, SAVED_COUNT };

static void share_among_ties(ls__node *node, ls_tensor *const *grads, ls_tensor **input_grads) {
    ls_shape kept = *(const ls_shape *)node->state;
    ls_tensor *grad = ls__widened(ls_reshape(grads[0], kept));
    ls_tensor *out = ls_reshape(ls__saved_tensor(node, SAVED_OUT), kept);
    ls_tensor *ties = ls_cast(ls_eq(ls__saved_tensor(node, SAVED_X), out), ls_tensor_dtype(grad));
    input_grads[0] = ls_mul(ls_div(grad, ls__sum_to_shape(ties, kept)), ties);
}

static ls_tensor *over_dims(const ls__node_type *type, extreme wanted, ls_tensor *x,
                            const ls_dims_opts *opts) {
    ls__reduced reduced;
    if (!ls__read_dims(type->name, x, opts, &reduced) ||
        !check_some(type->name, x, reduced.terms)) {
        return NULL;
    }
    ls__op op = ls__op_begin(type->name);
    ls_tensor *found = ls__fold_to(kernel_of(x, wanted), ls__packed(x), &reduced.kept);
    if (found == x) {
        found = ls__copy(ls__empty_like(x), x);
    }
    ls_tensor *out = ls__view(found, ls__row_major(reduced.result, 0));
    ls__node *node = ls__record(type, out, (ls__inputs){{x}});
    if (node != NULL) {
        *(ls_shape *)node->state = reduced.kept;
        ls__save(node, SAVED_X, x);
        ls__save(node, SAVED_OUT, out);
    }
    return ls__op_end(op, out);
}

ls_tensor *ls_amax(ls_tensor *x, const ls_dims_opts *opts) {
    static const ls__node_type type = {"amax", share_among_ties, .saved_count = SAVED_COUNT,
                                       .state_size = sizeof(ls_shape)};
    return over_dims(&type, LARGEST, x, opts);
}

ls_tensor *ls_amin(ls_tensor *x, const ls_dims_opts *opts) {
    static const ls__node_type type = {"amin", share_among_ties, .saved_count = SAVED_COUNT,
                                       .state_size = sizeof(ls_shape)};
    return over_dims(&type, SMALLEST, x, opts);
}

/* Keeps `dim`, with size 1. */
static ls_tensor *find_positions(const char *name, extreme wanted, ls_tensor *x, int *dim) {
    if (!ls__check_dim(name, x, dim) || !check_some(name, x, x->layout.shape.dims[*dim])) {
        return NULL;
    }
    ls__note_read(name, x);
    ls_shape kept = x->layout.shape;
    kept.dims[*dim] = 1;
    const ls_tensor *packed = ls__packed(x);
    const ls_tensor *values = ls__empty_beside(x, x->dtype, kept);
    ls_tensor *positions = ls__empty_beside(x, LS_INT64, kept);
    if (positions != NULL) {
        ls__fold_args args = ls__fold_along(packed, *dim, *dim + 1);
        args.out = ls__data(values);
        args.positions = ls__data(positions);
        kernel_of(x, wanted)(&args);
    }
    return positions;
}

static ls_tensor *position_along(const char *name, extreme wanted, ls_tensor *x, int dim,
                                 bool keepdim) {
    ls__op op = ls__op_begin(name);
    ls_tensor *positions = find_positions(name, wanted, x, &dim);
    return ls__op_end(op, keepdim ? positions : ls_squeeze(positions, dim));
}

ls_tensor *ls_argmax(ls_tensor *x, int dim, bool keepdim) {
    return position_along("argmax", LARGEST, x, dim, keepdim);
}

ls_tensor *ls_argmin(ls_tensor *x, int dim, bool keepdim) {
    return position_along("argmin", SMALLEST, x, dim, keepdim);
}

static ls_tensor *value_along(const char *name, extreme wanted, ls_tensor *x, int dim, bool keepdim,
                              ls_tensor **indices) {
    ls__op op = ls__op_begin(name);
    ls_tensor *positions = find_positions(name, wanted, x, &dim);
    ls_tensor *results[2] = {ls__gather(x, dim, positions), positions};
    for (int i = 0; i < 2 && !keepdim; i++) {
        results[i] = ls_squeeze(results[i], dim);
    }
    ls__op_end_many(op, 2, results);
    if (indices != NULL) {
        *indices = results[1];
    }
    return results[0];
}

ls_tensor *ls_max(ls_tensor *x, int dim, bool keepdim, ls_tensor **indices) {
    return value_along("max", LARGEST, x, dim, keepdim, indices);
}

ls_tensor *ls_min(ls_tensor *x, int dim, bool keepdim, ls_tensor **indices) {
    return value_along("min", SMALLEST, x, dim, keepdim, indices);
}
