#include "ops/op.h"
#include "tensor/random.h"

/* The derivative of an elementwise function, by a kernel of (the saved tensor, the gradient). */
static ls_tensor *chain(ls__map_kernel kernel, const ls__node *node, ls_tensor *grad) {
    const ls_tensor *saved = ls__saved_tensor(node, 0);
    return ls__map(kernel, ls__empty_like(grad), saved, grad, 0);
}

static void relu_backward(ls__node *node, ls_tensor *const *grads, ls_tensor **input_grads) {
    input_grads[0] = chain(ls__kernels_for(grads[0])->relu_backward, node, grads[0]);
}

ls_tensor *ls_relu(ls_tensor *x) {
    static const ls__node_type type = {"relu", relu_backward, .saved_count = 1};
    if (!ls__check_floats(type.name, 1, (ls__inputs){{x}})) {
        return NULL;
    }
    ls_scope scope = ls_scope_begin();
    ls_tensor *out = ls__map(ls__kernels_for(x)->relu, ls__empty_like(x), x, NULL, 0);
    /* The output is positive where the input is, and the next layer keeps it anyway. */
    ls__save(ls__record(&type, out, (ls__inputs){{x}}), 0, out);
    return ls_scope_end_keeping(scope, out);
}

static void gelu_backward(ls__node *node, ls_tensor *const *grads, ls_tensor **input_grads) {
    input_grads[0] = chain(ls__kernels_for(grads[0])->gelu_backward, node, grads[0]);
}

ls_tensor *ls_gelu_tanh(ls_tensor *x) {
    static const ls__node_type type = {"gelu_tanh", gelu_backward, .saved_count = 1};
    if (!ls__check_floats(type.name, 1, (ls__inputs){{x}})) {
        return NULL;
    }
    ls_scope scope = ls_scope_begin();
    ls_tensor *out = ls__map(ls__kernels_for(x)->gelu, ls__empty_like(x), x, NULL, 0);
    ls__save(ls__record(&type, out, (ls__inputs){{x}}), 0, x);
    return ls_scope_end_keeping(scope, out);
}

static ls_tensor *apply_mask(ls_tensor *x, ls__mask mask) {
    const ls_tensor *packed = ls__packed(x);
    ls_tensor *out = ls__empty_like(packed);
    if (out != NULL) {
        ls__kernels_for(x)->dropout(&(ls__dropout_args){x->dtype, ls_tensor_numel(x), mask,
                                                        ls__data(packed), ls__data(out)});
    }
    return out;
}

/* The mask is made again from its key, not stored. */
static void dropout_backward(ls__node *node, ls_tensor *const *grads, ls_tensor **input_grads) {
    input_grads[0] = apply_mask(grads[0], *(const ls__mask *)node->state);
}

ls_tensor *ls_dropout(ls_tensor *x, double probability) {
    static const ls__node_type type = {"dropout", dropout_backward, .state_size = sizeof(ls__mask)};
    if (!ls__check_floats(type.name, 1, (ls__inputs){{x}}) ||
        !ls__option_below(type.name, "the probability", probability, 0, 1)) {
        return NULL;
    }
    if (probability == 0) {
        return ls__scope_hold(x);
    }
    ls_scope scope = ls_scope_begin();
    ls__mask mask = ls__next_mask(probability, &x->layout.shape);
    ls_tensor *out = apply_mask(x, mask);
    ls__node *node = ls__record(&type, out, (ls__inputs){{x}});
    if (node != NULL) {
        *(ls__mask *)node->state = mask;
    }
    return ls_scope_end_keeping(scope, out);
}
