#include "ops/unary.h"

void ls__unary_backward(ls__node *node, ls_tensor *const *grads, ls_tensor **input_grads) {
    const ls__unary *unary = (const ls__unary *)node->type;
    ls_tensor *grad = grads[0];
    ls_tensor *kept = unary->keeps == LS__KEEPS_NOTHING ? NULL : ls__saved_tensor(node, 0);
    double scalar = *(const double *)node->state;
    if (unary->fused_chain != 0 && !ls__is_recording()) {
        ls__map_kernel kernel = ls__kernel_at(grad, unary->fused_chain);
        input_grads[0] =
            ls__map(kernel, ls__result_over(grad), kept != NULL ? kept : grad, grad, scalar);
    } else if (unary->keeps == LS__KEEPS_Y) {
        input_grads[0] = unary->chain((ls__chain){grad, NULL, kept, scalar});
    } else {
        input_grads[0] = unary->chain((ls__chain){grad, kept, NULL, scalar});
    }
}

ls_tensor *ls__apply_unary(const ls__unary *unary, ls_tensor *x, double scalar) {
    const char *name = unary->type.name;
    bool is_valid = unary->takes_integers ? ls__check_one(name, x) && ls__check_not_bool(name, x)
                                          : ls__check_floats(name, 1, (ls__inputs){{x}});
    if (!is_valid) {
        return NULL;
    }
    ls__op op = ls__op_begin(name);
    ls_tensor *y = ls__map(ls__kernel_at(x, unary->kernel), ls__empty_like(x), x, NULL, scalar);
    ls__node *node = ls__record(&unary->type, y, (ls__inputs){{x}});
    if (node != NULL) {
        *(double *)node->state = scalar;
        if (unary->keeps != LS__KEEPS_NOTHING) {
            ls__save(node, 0, unary->keeps == LS__KEEPS_X ? x : y);
        }
    }
    return ls__op_end(op, y);
}
