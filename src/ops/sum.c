/* Sums and products. 16-bit types are combined in float32, and rounded once. */
#include "ops/reduction.h"

static ls_dtype result_type(const ls_tensor *x) {
    return ls__dtype_is_float(x->dtype) ? x->dtype : LS_INT64;
}

static void sum_backward(ls__node *node, ls_tensor *const *grads, ls_tensor **input_grads) {
    ls_tensor *kept = ls_reshape(grads[0], *(const ls_shape *)node->state);
    input_grads[0] = ls_expand(kept, ls__input_shape(node, 0));
}

/* Sums to the shape `kept`, and shows that as `result`. */
static ls_tensor *sum_to(ls_tensor *x, const ls_shape *kept, const ls_shape *result) {
    static const ls__node_type type = {"sum", sum_backward, .state_size = sizeof *kept};
    ls__op op = ls__op_begin(type.name);
    ls_tensor *total = ls__packed_as(x, ls__sum_type(x->dtype));
    if (total != NULL) {
        total =
            ls__packed_as(ls__fold_to(ls__kernels_for(total)->sum, total, kept), result_type(x));
    }
    if (total == x) {
        total = ls__copy(ls__empty_like(x), x);
    }
    ls_tensor *out = ls__view(total, ls__row_major(*result, 0));
    ls__node *node = ls__record(&type, out, (ls__inputs){{x}});
    if (node != NULL) {
        *(ls_shape *)node->state = *kept;
    }
    return ls__op_end(op, out);
}

ls_tensor *ls__sum_to_shape(ls_tensor *x, ls_shape shape) {
    if (x == NULL) {
        return NULL;
    }
    ls_shape kept = {.ndim = x->layout.shape.ndim};
    int added = kept.ndim - shape.ndim;
    for (int d = 0; d < kept.ndim; d++) {
        kept.dims[d] = d < added ? 1 : shape.dims[d - added];
    }
    return sum_to(x, &kept, &shape);
}

ls_tensor *ls_sum(ls_tensor *x, const ls_dims_opts *opts) {
    ls__reduced reduced;
    if (!ls__read_dims("sum", x, opts, &reduced)) {
        return NULL;
    }
    return sum_to(x, &reduced.kept, &reduced.result);
}

static void cumsum_backward(ls__node *node, ls_tensor *const *grads, ls_tensor **input_grads) {
    int dim = *(const int *)node->state;
    input_grads[0] = ls_flip(ls_cumsum(ls_flip(grads[0], dim), dim), dim);
}

ls_tensor *ls_cumsum(ls_tensor *x, int dim) {
    static const ls__node_type type = {"cumsum", cumsum_backward, .state_size = sizeof dim};
    if (!ls__check_dim(type.name, x, &dim)) {
        return NULL;
    }
    ls__op op = ls__op_begin(type.name);
    const ls_tensor *terms = ls__packed_as(x, result_type(x));
    ls_tensor *out = ls__empty_like(terms);
    if (out != NULL) {
        ls__fold_args args = ls__fold_along(terms, dim, dim + 1);
        args.out = ls__data(out);
        ls__kernels_for(out)->cumsum(&args);
    }
    ls__node *node = ls__record(&type, out, (ls__inputs){{x}});
    if (node != NULL) {
        *(int *)node->state = dim;
    }
    return ls__op_end(op, out);
}

/* Multiplies the two halves of a dimension until one position is left. A formula that divides the
 * product by each factor would need cases for zeros, and more of them at each order. */
static ls_tensor *multiply_along(ls_tensor *x, int dim) {
    for (int64_t size = ls_tensor_size(x, dim); size != 1 && ls_ok();) {
        int64_t half = ls__max(ls__divide_up(size, 2), 1);
        ls_tensor *halves[2];
        ls_chunk(size == 2 * half ? x : ls_pad(x, dim, 0, 2 * half - size, 1), dim, 2, halves);
        x = ls_mul(halves[0], halves[1]);
        size = half;
    }
    return x;
}

ls_tensor *ls_prod(ls_tensor *x, const ls_dims_opts *opts) {
    ls__reduced reduced;
    if (!ls__read_dims("prod", x, opts, &reduced)) {
        return NULL;
    }
    ls__op op = ls__op_begin("prod");
    ls_tensor *product = ls_cast(x, ls__sum_type(x->dtype));
    for (int d = 0; d < reduced.input.ndim; d++) {
        product = reduced.is_named[d] ? multiply_along(product, d) : product;
    }
    product = ls_reshape(product == x ? ls_clone(x) : product, reduced.result);
    return ls__op_end(op, ls_cast(product, result_type(x)));
}

ls_tensor *ls_any(ls_tensor *x, const ls_dims_opts *opts) {
    ls__reduced reduced;
    if (!ls__read_dims("any", x, opts, &reduced)) {
        return NULL;
    }
    ls__op op = ls__op_begin("any");
    return ls__op_end(op, ls_cast(ls_sum(ls_cast(x, LS_BOOL), opts), LS_BOOL));
}

ls_tensor *ls_all(ls_tensor *x, const ls_dims_opts *opts) {
    ls__reduced reduced;
    if (!ls__read_dims("all", x, opts, &reduced)) {
        return NULL;
    }
    ls__op op = ls__op_begin("all");
    return ls__op_end(op, ls_logical_not(ls_sum(ls_logical_not(x), opts)));
}
