#include "ops/dropout.h"

#include "tensor/random.h"

/* The mask is made again from its key, not stored. */
static void dropout_backward(ls__node *node, ls_tensor *const *grads, ls_tensor **input_grads) {
    input_grads[0] = ls__apply_mask(grads[0], *(const ls__mask *)node->state);
}

ls_tensor *ls__apply_mask(ls_tensor *x, ls__mask mask) {
    static const ls__node_type type = {"dropout", dropout_backward, .state_size = sizeof mask};
    ls__op op = ls__op_begin(type.name);
    const ls_tensor *packed = ls__packed(x);
    ls_tensor *out = ls__empty_like(packed);
    if (out != NULL) {
        ls__kernels_for(x)->dropout(&(ls__dropout_args){x->dtype, ls_tensor_numel(x), mask,
                                                        ls__data(packed), ls__data(out)});
    }
    ls__node *node = ls__record(&type, out, (ls__inputs){{x}});
    if (node != NULL) {
        *(ls__mask *)node->state = mask;
    }
    return ls__op_end(op, out);
}

ls_tensor *ls_dropout(ls_tensor *x, double probability) {
    if (!ls__check_floats("dropout", 1, (ls__inputs){{x}}) ||
        !ls__option_below("dropout", "the probability", probability, 0, 1)) {
        return NULL;
    }
    if (probability == 0) {
        return ls__scope_hold(x);
    }
    return ls__apply_mask(x, ls__next_mask(probability, &x->layout.shape));
}
