#include "ops/op.h"

/* An uninitialised tensor of the shape that `a` and `b` broadcast to. */
static ls_tensor *empty_result(const char *op, const ls_tensor *a, const ls_tensor *b) {
    ls_shape shape;
    if (a->dtype == LS_BOOL) {
        ls_error_set(LS_ERR_ARGUMENT, "%s: bool has no arithmetic; convert it with ls_cast", op);
    } else if (!ls__shape_broadcast(&a->layout.shape, &b->layout.shape, &shape)) {
        ls_error_set(LS_ERR_ARGUMENT, "%s: shapes %s and %s do not broadcast", op,
                     ls__shape_phrase(&a->layout.shape).text,
                     ls__shape_phrase(&b->layout.shape).text);
    } else {
        return ls__empty(op, a->storage->device, a->dtype, shape);
    }
    return NULL;
}

/* Each operand is saved only if the gradient that needs it will be asked for. */
typedef void (*save_fn)(ls__node *node, const ls_tensor *a, const ls_tensor *b);

static ls_tensor *binary(const ls__node_type *type, ls__map_kernel kernel, ls_tensor *a,
                         ls_tensor *b, save_fn save) {
    ls_scope scope = ls_scope_begin();
    ls_tensor *out = ls__map(kernel, empty_result(type->name, a, b), a, b, 0);
    ls__node *node = ls__record(type, out, (ls__inputs){{a, b}});
    if (node != NULL && save != NULL) {
        save(node, a, b);
    }
    return ls_scope_end_keeping(scope, out);
}

static void add_backward(ls__node *node, ls_tensor *const *grads, ls_tensor **input_grads) {
    (void)node;
    input_grads[0] = grads[0];
    input_grads[1] = grads[0];
}

ls_tensor *ls_add(ls_tensor *a, ls_tensor *b) {
    static const ls__node_type type = {.name = "add", .backward = add_backward};
    if (!ls__check_inputs(type.name, 2, (ls__inputs){{a, b}})) {
        return NULL;
    }
    return binary(&type, ls__kernels_for(a)->add, a, b, NULL);
}

static void sub_backward(ls__node *node, ls_tensor *const *grads, ls_tensor **input_grads) {
    input_grads[0] = grads[0];
    if (ls__needs_grad(node, 1)) {
        input_grads[1] = ls_scale(grads[0], -1);
    }
}

ls_tensor *ls_sub(ls_tensor *a, ls_tensor *b) {
    static const ls__node_type type = {.name = "sub", .backward = sub_backward};
    if (!ls__check_inputs(type.name, 2, (ls__inputs){{a, b}})) {
        return NULL;
    }
    return binary(&type, ls__kernels_for(a)->sub, a, b, NULL);
}

enum { SAVED_A, SAVED_B, SAVED_COUNT };

static void mul_save(ls__node *node, const ls_tensor *a, const ls_tensor *b) {
    ls__save(node, SAVED_A, ls__needs_grad(node, 1) ? a : NULL);
    ls__save(node, SAVED_B, ls__needs_grad(node, 0) ? b : NULL);
}

static void mul_backward(ls__node *node, ls_tensor *const *grads, ls_tensor **input_grads) {
    if (ls__needs_grad(node, 0)) {
        input_grads[0] = ls_mul(grads[0], ls__saved_tensor(node, SAVED_B));
    }
    if (ls__needs_grad(node, 1)) {
        input_grads[1] = ls_mul(grads[0], ls__saved_tensor(node, SAVED_A));
    }
}

ls_tensor *ls_mul(ls_tensor *a, ls_tensor *b) {
    static const ls__node_type type = {"mul", mul_backward, .saved_count = SAVED_COUNT};
    if (!ls__check_inputs(type.name, 2, (ls__inputs){{a, b}})) {
        return NULL;
    }
    return binary(&type, ls__kernels_for(a)->mul, a, b, mul_save);
}

static void div_save(ls__node *node, const ls_tensor *a, const ls_tensor *b) {
    ls__save(node, SAVED_A, ls__needs_grad(node, 1) ? a : NULL);
    ls__save(node, SAVED_B, b);
}

static void div_backward(ls__node *node, ls_tensor *const *grads, ls_tensor **input_grads) {
    ls_tensor *b = ls__saved_tensor(node, SAVED_B);
    input_grads[0] = ls_div(grads[0], b);
    if (ls__needs_grad(node, 1)) {
        ls_tensor *quotient = ls_div(ls__saved_tensor(node, SAVED_A), b);
        input_grads[1] = ls_scale(ls_mul(input_grads[0], quotient), -1);
    }
}

ls_tensor *ls_div(ls_tensor *a, ls_tensor *b) {
    static const ls__node_type type = {"div", div_backward, .saved_count = SAVED_COUNT};
    if (!ls__check_floats(type.name, 2, (ls__inputs){{a, b}})) {
        return NULL;
    }
    return binary(&type, ls__kernels_for(a)->div, a, b, div_save);
}

static void scale_backward(ls__node *node, ls_tensor *const *grads, ls_tensor **input_grads) {
    input_grads[0] = ls_scale(grads[0], *(const double *)node->state);
}

ls_tensor *ls_scale(ls_tensor *x, double factor) {
    static const ls__node_type type = {"scale", scale_backward, .state_size = sizeof factor};
    if (!ls__check_floats(type.name, 1, (ls__inputs){{x}})) {
        return NULL;
    }
    ls_scope scope = ls_scope_begin();
    ls_tensor *out = ls__map(ls__kernels_for(x)->scale, ls__empty_like(x), x, NULL, factor);
    ls__node *node = ls__record(&type, out, (ls__inputs){{x}});
    if (node != NULL) {
        *(double *)node->state = factor;
    }
    return ls_scope_end_keeping(scope, out);
}
