#include <math.h>

#include "ops/op.h"

enum { SAVED_X, SAVED_WEIGHT, SAVED_MEAN, SAVED_RSTD, SAVED_COUNT };

static ls__layer_norm_args describe(ls_tensor *const saved[SAVED_COUNT]) {
    const ls_tensor *x = saved[SAVED_X];
    return (ls__layer_norm_args){
        .dtype = x->dtype,
        .rows = ls__row_count(x),
        .width = ls__row_width(x),
        .x = ls__data(x),
        .weight = ls__data(saved[SAVED_WEIGHT]),
        .mean = ls__data(saved[SAVED_MEAN]),
        .rstd = ls__data(saved[SAVED_RSTD]),
    };
}

static void layer_norm_backward(ls__node *node, ls_tensor *const *grads, ls_tensor **input_grads) {
    ls_tensor *saved[SAVED_COUNT];
    ls__saved_tensors(node, saved);
    const ls_tensor *grad = ls__packed(grads[0]);
    input_grads[0] = ls__empty_like(saved[SAVED_X]);
    input_grads[1] = ls__empty_like(saved[SAVED_WEIGHT]);
    input_grads[2] = ls__empty_like(saved[SAVED_WEIGHT]);
    if (ls_ok()) {
        ls__layer_norm_args args = describe(saved);
        args.out_grad = ls__data(grad);
        args.x_grad = ls__data(input_grads[0]);
        args.weight_grad = ls__data(input_grads[1]);
        args.bias_grad = ls__data(input_grads[2]);
        ls__kernels_for(grad)->layer_norm_backward(&args);
    }
}

static bool check_layer_norm(ls_tensor *x, ls_tensor *weight, ls_tensor *bias, double eps) {
    if (!ls__check_floats("layer_norm", 3, (ls__inputs){{x, weight, bias}})) {
        return false;
    }
    ls_shape row = LS_SHAPE(x->layout.shape.ndim == 0 ? -1 : ls__row_width(x));
    if (!ls__shape_equal(&weight->layout.shape, &row) ||
        !ls__shape_equal(&bias->layout.shape, &row)) {
        ls_error_set(LS_ERR_ARGUMENT,
                     "layer_norm: needs an input [..., C], a weight [C] and a bias [C], not %s, %s "
                     "and %s",
                     ls__shape_phrase(&x->layout.shape).text,
                     ls__shape_phrase(&weight->layout.shape).text,
                     ls__shape_phrase(&bias->layout.shape).text);
    }
    return ls__option_in_range("layer_norm", "eps", eps, 0, INFINITY) && ls_ok();
}

ls_tensor *ls_layer_norm(ls_tensor *x, ls_tensor *weight, ls_tensor *bias, double eps) {
    static const ls__node_type type = {"layer_norm", layer_norm_backward,
                                       .saved_count = SAVED_COUNT};
    if (!check_layer_norm(x, weight, bias, eps)) {
        return NULL;
    }
    ls_scope scope = ls_scope_begin();
    ls_tensor *saved[SAVED_COUNT];
    saved[SAVED_X] = ls__packed(x);
    saved[SAVED_WEIGHT] = ls__packed(weight);
    saved[SAVED_MEAN] = ls__empty_beside(x, ls__dtype_wide(x->dtype), LS_SHAPE(ls__row_count(x)));
    saved[SAVED_RSTD] = ls__empty_like(saved[SAVED_MEAN]);
    const ls_tensor *packed_bias = ls__packed(bias);
    ls_tensor *out = ls__empty_like(x);
    if (out != NULL) {
        ls__layer_norm_args args = describe(saved);
        args.eps = eps;
        args.bias = ls__data(packed_bias);
        args.out = ls__data(out);
        ls__kernels_for(x)->layer_norm(&args);
    }
    ls__save_all(ls__record(&type, out, (ls__inputs){{x, weight, bias}}), saved);
    return ls_scope_end_keeping(scope, out);
}
