#include "ops/common.h"

static ls__softmax_args describe(const ls_tensor *out, bool is_log) {
    return (ls__softmax_args){out->dtype, ls__row_count(out), ls__row_width(out), is_log,
                              .out = ls__data(out)};
}

static ls_tensor *plain_chain(ls_tensor *out, ls_tensor *grad, bool is_log) {
    if (is_log) {
        return ls_sub(grad, ls_mul(ls_exp(out), ls_sum(grad, ls__along_rows())));
    }
    return ls_mul(out, ls_sub(grad, ls_sum(ls_mul(grad, out), ls__along_rows())));
}

static void softmax_backward(ls__node *node, ls_tensor *const *grads, ls_tensor **input_grads) {
    bool is_log = *(const bool *)node->state;
    ls_tensor *out = ls__saved_tensor(node, 0);
    if (ls__is_recording()) {
        input_grads[0] = plain_chain(ls__widened(out), ls__widened(grads[0]), is_log);
        return;
    }
    const ls_tensor *grad = ls__packed(grads[0]);
    input_grads[0] = ls__empty_like(grad);
    if (ls_ok()) {
        ls__softmax_args args = describe(out, is_log);
        args.out_grad = ls__data(grad);
        args.x_grad = ls__data(input_grads[0]);
        ls__kernels_for(grad)->softmax_backward(&args);
    }
}

static ls_tensor *softmax_along(const ls__node_type *type, ls_tensor *x, int dim, bool is_log) {
    if (!ls__check_floats(type->name, 1, (ls__inputs){{x}}) ||
        !ls__resolve_dim(type->name, x, &dim)) {
        return NULL;
    }
    ls__op op = ls__op_begin(type->name);
    bool is_last = dim == x->layout.shape.ndim - 1;
    ls_tensor *rows = is_last ? x : ls_transpose(x, dim, -1);
    const ls_tensor *packed = ls__packed(rows);
    ls_tensor *out = ls__empty_like(packed);
    if (out != NULL) {
        ls__softmax_args args = describe(out, is_log);
        args.x = ls__data(packed);
        ls__kernels_for(x)->softmax(&args);
    }
    ls__node *node = ls__record(type, out, (ls__inputs){{rows}});
    if (node != NULL) {
        *(bool *)node->state = is_log;
        ls__save(node, 0, out);
    }
    return ls__op_end(op, is_last ? out : ls_transpose(out, dim, -1));
}

ls_tensor *ls_softmax(ls_tensor *x, int dim) {
    static const ls__node_type type = {"softmax", softmax_backward, .saved_count = 1,
                                       .state_size = sizeof(bool)};
    return softmax_along(&type, x, dim, false);
}

ls_tensor *ls_log_softmax(ls_tensor *x, int dim) {
    static const ls__node_type type = {"log_softmax", softmax_backward, .saved_count = 1,
                                       .state_size = sizeof(bool)};
    return softmax_along(&type, x, dim, true);
}
