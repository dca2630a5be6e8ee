#include "ops/op.h"

/* Describes a tensor of two dimensions to the kernel, copying it only if neither is contiguous. */
static ls__matrix as_matrix(ls_tensor *x) {
    int64_t rows = x->layout.shape.dims[0];
    int64_t columns = x->layout.shape.dims[1];
    const int64_t *strides = x->layout.strides;
    if (strides[1] == 1 && strides[0] >= columns) {
        return (ls__matrix){ls__data(x), strides[0], false};
    }
    if (strides[0] == 1 && strides[1] >= rows) {
        return (ls__matrix){ls__data(x), strides[1], true};
    }
    const ls_tensor *packed = ls__packed(x);
    return (ls__matrix){packed == NULL ? NULL : ls__data(packed), columns, false};
}

/* [M, K] [K, N] + [N], unrecorded. */
static ls_tensor *product(ls_tensor *a, ls_tensor *b, ls_tensor *bias) {
    if (!ls_ok()) {
        return NULL;
    }
    ls__matmul_args args = {
        .dtype = a->dtype,
        .m = a->layout.shape.dims[0],
        .n = b->layout.shape.dims[1],
        .k = a->layout.shape.dims[1],
        .a = as_matrix(a),
        .b = as_matrix(b),
    };
    const ls_tensor *packed_bias = ls__packed(bias);
    ls_tensor *out = ls__empty_beside(a, a->dtype, LS_SHAPE(args.m, args.n));
    if (out != NULL) {
        args.bias = packed_bias == NULL ? NULL : ls__data(packed_bias);
        args.out = ls__data(out);
        ls__kernels_for(a)->matmul(&args);
    }
    return out;
}

/* [..., K] as [M, K], unrecorded. */
static ls_tensor *as_rows(ls_tensor *x) {
    return x == NULL ? NULL
                     : ls_reshape(ls_detach(x), LS_SHAPE(ls__row_count(x), ls__row_width(x)));
}

/* [M, N] with the leading dimensions of `like`: [..., N]. */
static ls_tensor *with_leading_dims(ls_tensor *rows, const ls_tensor *like) {
    if (rows == NULL) {
        return NULL;
    }
    ls_shape shape = like->layout.shape;
    shape.dims[shape.ndim - 1] = ls__row_width(rows);
    return ls__view(rows, ls__row_major(shape, 0));
}

enum { SAVED_ROWS, SAVED_WEIGHT, SAVED_COUNT };

static void linear_backward(ls__node *node, ls_tensor *const *grads, ls_tensor **input_grads) {
    ls_tensor *grad = as_rows(grads[0]); /* [M, out] */
    if (ls__needs_grad(node, 0)) {
        ls_tensor *weight = ls__saved_tensor(node, SAVED_WEIGHT);
        input_grads[0] = with_leading_dims(product(grad, weight, NULL), grads[0]);
    }
    if (ls__needs_grad(node, 1)) {
        ls_tensor *rows = ls__saved_tensor(node, SAVED_ROWS);
        input_grads[1] = product(ls_transpose(grad, 0, 1), rows, NULL);
    }
    input_grads[2] = grad; /* which the engine sums over its rows */
}

static bool check_linear(ls_tensor *x, ls_tensor *weight, ls_tensor *bias) {
    if (!ls__check_floats("linear", 2, (ls__inputs){{x, weight, bias}})) {
        return false;
    }
    const ls_shape *shape = &weight->layout.shape;
    if (x->layout.shape.ndim == 0 || shape->ndim != 2 || shape->dims[1] != ls__row_width(x)) {
        ls_error_set(LS_ERR_ARGUMENT,
                     "linear: needs an input [..., in] and a weight [out, in], not %s and %s",
                     ls__shape_phrase(&x->layout.shape).text, ls__shape_phrase(shape).text);
    } else if (bias != NULL && !ls__shape_equal(&bias->layout.shape, &LS_SHAPE(shape->dims[0]))) {
        ls_error_set(LS_ERR_ARGUMENT, "linear: a bias of %s does not fit a weight of %s",
                     ls__shape_phrase(&bias->layout.shape).text, ls__shape_phrase(shape).text);
    }
    return ls_ok();
}

ls_tensor *ls_linear(ls_tensor *x, ls_tensor *weight, ls_tensor *bias) {
    static const ls__node_type type = {"linear", linear_backward, .saved_count = SAVED_COUNT};
    if (!check_linear(x, weight, bias)) {
        return NULL;
    }
    ls_scope scope = ls_scope_begin();
    ls_tensor *rows = as_rows(x);
    ls_tensor *out =
        with_leading_dims(product(rows, ls_transpose(ls_detach(weight), 0, 1), bias), x);
    ls__node *node = ls__record(&type, out, (ls__inputs){{x, weight, bias}});
    ls__save(node, SAVED_ROWS, ls__needs_grad(node, 1) ? rows : NULL);
    ls__save(node, SAVED_WEIGHT, ls__needs_grad(node, 0) ? weight : NULL);
    return ls_scope_end_keeping(scope, out);
}

ls_tensor *ls_matmul(ls_tensor *a, ls_tensor *b) {
    if (!ls__check_floats("matmul", 2, (ls__inputs){{a, b}})) {
        return NULL;
    }
    const ls_shape *shape = &b->layout.shape;
    if (a->layout.shape.ndim == 0 || shape->ndim != 2 || shape->dims[0] != ls__row_width(a)) {
        ls_error_set(LS_ERR_ARGUMENT, "matmul: needs [..., K] and [K, N], not %s and %s",
                     ls__shape_phrase(&a->layout.shape).text, ls__shape_phrase(shape).text);
        return NULL;
    }
    ls_scope scope = ls_scope_begin();
    return ls_scope_end_keeping(scope, ls_linear(a, ls_transpose(b, 0, 1), NULL));
}
