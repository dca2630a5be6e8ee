/* Arithmetic of two tensors, and of a tensor and a number. */
#include <math.h>

#include "ops/unary.h"

/* ---- Constants ---- */

static ls_tensor *constant(const char *name, ls_tensor *like, ls_shape shape, double value) {
    if (!ls__check_one(name, like) || !ls__check_holds(name, like, value)) {
        return NULL;
    }
    return ls__full_beside(like, like->dtype, shape, value);
}

ls_tensor *ls_scalar_like(ls_tensor *like, double value) {
    return constant("scalar_like", like, LS_SCALAR, value);
}

ls_tensor *ls_full_like(ls_tensor *like, double value) {
    return constant("full_like", like, ls_tensor_shape(like), value);
}

/* ---- Two tensors ---- */

enum { SAVED_A, SAVED_B, SAVED_COUNT };

typedef void (*save_fn)(ls__node *node, const ls_tensor *a, const ls_tensor *b);

static ls_tensor *binary(const ls__node_type *type, ls__map_kernel kernel, ls_tensor *a,
                         ls_tensor *b, save_fn save) {
    ls_shape shape;
    bool are_alike = ls__shape_equal(&a->layout.shape, &b->layout.shape);
    if (!are_alike &&
        !ls__check_broadcast(type->name, &a->layout.shape, &b->layout.shape, &shape)) {
        return NULL;
    }
    ls__op op = ls__op_begin(type->name);
    ls_tensor *out =
        are_alike ? ls__empty_like(a) : ls__empty(type->name, a->storage->device, a->dtype, shape);
    out = ls__map(kernel, out, a, b, 0);
    ls__node *node = ls__record(type, out, (ls__inputs){{a, b}});
    if (node != NULL && save != NULL) {
        save(node, a, b);
    }
    return ls__op_end(op, out);
}

static bool check_numbers(const char *name, ls_tensor *a, ls_tensor *b) {
    return ls__check_inputs(name, 2, (ls__inputs){{a, b}}) && ls__check_not_bool(name, a);
}

static void add_backward(ls__node *node, ls_tensor *const *grads, ls_tensor **input_grads) {
    (void)node;
    input_grads[0] = grads[0];
    input_grads[1] = grads[0];
}

ls_tensor *ls_add(ls_tensor *a, ls_tensor *b) {
    static const ls__node_type type = {.name = "add", .backward = add_backward};
    if (!check_numbers(type.name, a, b)) {
        return NULL;
    }
    return binary(&type, ls__kernels_for(a)->add, a, b, NULL);
}

static void sub_backward(ls__node *node, ls_tensor *const *grads, ls_tensor **input_grads) {
    input_grads[0] = grads[0];
    if (ls__needs_grad(node, 1)) {
        input_grads[1] = ls_neg(grads[0]);
    }
}

ls_tensor *ls_sub(ls_tensor *a, ls_tensor *b) {
    static const ls__node_type type = {.name = "sub", .backward = sub_backward};
    if (!check_numbers(type.name, a, b)) {
        return NULL;
    }
    return binary(&type, ls__kernels_for(a)->sub, a, b, NULL);
}

/* Each operand is saved only if the gradient that needs it will be asked for. */
static void mul_save(ls__node *node, const ls_tensor *a, const ls_tensor *b) {
    ls__save(node, SAVED_A, ls__needs_grad(node, 1) ? a : NULL);
    ls__save(node, SAVED_B, ls__needs_grad(node, 0) ? b : NULL);
}

static ls_tensor *times(ls_tensor *grad, const ls_tensor *factor, bool is_last_use) {
    ls_tensor *out = is_last_use ? ls__result_over(grad) : ls__empty_like(grad);
    return ls__map(ls__kernels_for(grad)->mul, out, grad, factor, 0);
}

static void mul_backward(ls__node *node, ls_tensor *const *grads, ls_tensor **input_grads) {
    bool is_recording = ls__is_recording();
    bool needs_a = ls__needs_grad(node, 0);
    if (ls__needs_grad(node, 1)) {
        ls_tensor *a = ls__saved_tensor(node, SAVED_A);
        input_grads[1] = is_recording ? ls_mul(grads[0], a) : times(grads[0], a, !needs_a);
    }
    if (needs_a) {
        ls_tensor *b = ls__saved_tensor(node, SAVED_B);
        input_grads[0] = is_recording ? ls_mul(grads[0], b) : times(grads[0], b, true);
    }
}

ls_tensor *ls_mul(ls_tensor *a, ls_tensor *b) {
    static const ls__node_type type = {"mul", mul_backward, .saved_count = SAVED_COUNT};
    if (!check_numbers(type.name, a, b)) {
        return NULL;
    }
    return binary(&type, ls__kernels_for(a)->mul, a, b, mul_save);
}

ls_tensor *ls_square(ls_tensor *x) {
    return check_numbers("square", x, x) ? ls_mul(x, x) : NULL;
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
        input_grads[1] = ls_neg(ls_mul(input_grads[0], quotient));
    }
}

ls_tensor *ls_div(ls_tensor *a, ls_tensor *b) {
    static const ls__node_type type = {"div", div_backward, .saved_count = SAVED_COUNT};
    if (!ls__check_floats(type.name, 2, (ls__inputs){{a, b}})) {
        return NULL;
    }
    return binary(&type, ls__kernels_for(a)->div, a, b, div_save);
}

ls_tensor *ls_reciprocal(ls_tensor *x) {
    if (!ls__check_floats("reciprocal", 1, (ls__inputs){{x}})) {
        return NULL;
    }
    ls__op op = ls__op_begin("reciprocal");
    return ls__op_end(op, ls_div(ls_scalar_like(x, 1), x));
}

static void save_both(ls__node *node, const ls_tensor *a, const ls_tensor *b) {
    ls__save(node, SAVED_A, a);
    ls__save(node, SAVED_B, b);
}

/* a^0 is flat in a, and 0^b in a b of at least 0. The formulas would give 0 times infinity there,
 * so a base of 1 stands in, which makes them 0. */
static void pow_backward(ls__node *node, ls_tensor *const *grads, ls_tensor **input_grads) {
    ls_tensor *a = ls__saved_tensor(node, SAVED_A);
    ls_tensor *b = ls__saved_tensor(node, SAVED_B);
    if (ls__needs_grad(node, 0)) {
        ls_tensor *is_flat = ls_logical_and(ls__equals(a, 0), ls__equals(b, 0));
        ls_tensor *power = ls_pow(ls_masked_fill(a, is_flat, 1), ls_add_scalar(b, -1));
        input_grads[0] = ls_mul(grads[0], ls_mul(b, power));
    }
    if (ls__needs_grad(node, 1)) {
        ls_tensor *is_flat = ls_logical_and(ls__equals(a, 0), ls_ge(b, ls_scalar_like(b, 0)));
        ls_tensor *base = ls_masked_fill(a, is_flat, 1);
        input_grads[1] = ls_mul(grads[0], ls_mul(ls_pow(base, b), ls_log(base)));
    }
}

ls_tensor *ls_pow(ls_tensor *base, ls_tensor *exponent) {
    static const ls__node_type type = {"pow", pow_backward, .saved_count = SAVED_COUNT};
    if (!ls__check_floats(type.name, 2, (ls__inputs){{base, exponent}})) {
        return NULL;
    }
    return binary(&type, ls__kernels_for(base)->pow, base, exponent, save_both);
}

/* Neither operand loses to NaN, so both then get the gradient. */
static void share_between(const ls__node *node, ls_tensor *grad, ls_tensor **input_grads,
                          ls_tensor *(*loses)(ls_tensor *, ls_tensor *)) {
    ls_tensor *a = ls__saved_tensor(node, SAVED_A);
    ls_tensor *b = ls__saved_tensor(node, SAVED_B);
    ls_tensor *share = ls_where(ls_eq(a, b), ls_scale(grad, 0.5), grad);
    if (ls__needs_grad(node, 0)) {
        input_grads[0] = ls_masked_fill(share, loses(a, b), 0);
    }
    if (ls__needs_grad(node, 1)) {
        input_grads[1] = ls_masked_fill(share, loses(b, a), 0);
    }
}

static void maximum_backward(ls__node *node, ls_tensor *const *grads, ls_tensor **input_grads) {
    share_between(node, grads[0], input_grads, ls_lt);
}

ls_tensor *ls_maximum(ls_tensor *a, ls_tensor *b) {
    static const ls__node_type type = {"maximum", maximum_backward, .saved_count = SAVED_COUNT};
    if (!ls__check_inputs(type.name, 2, (ls__inputs){{a, b}})) {
        return NULL;
    }
    return binary(&type, ls__kernels_for(a)->maximum, a, b, save_both);
}

static void minimum_backward(ls__node *node, ls_tensor *const *grads, ls_tensor **input_grads) {
    share_between(node, grads[0], input_grads, ls_gt);
}

ls_tensor *ls_minimum(ls_tensor *a, ls_tensor *b) {
    static const ls__node_type type = {"minimum", minimum_backward, .saved_count = SAVED_COUNT};
    if (!ls__check_inputs(type.name, 2, (ls__inputs){{a, b}})) {
        return NULL;
    }
    return binary(&type, ls__kernels_for(a)->minimum, a, b, save_both);
}

/* ---- A tensor and a number ---- */

/* A floating type meets the number at full precision, and an integer type as one of its own. */
static ls_tensor *with_number(const ls__unary *unary, ls_tensor *x, double number,
                              ls_tensor *(*of_integers)(ls_tensor *, ls_tensor *)) {
    const char *name = unary->type.name;
    if (x == NULL || ls__dtype_is_float(x->dtype)) {
        return ls__apply_unary(unary, x, number);
    }
    if (!ls__check_not_bool(name, x) || !ls__check_holds(name, x, number)) {
        return NULL;
    }
    ls__op op = ls__op_begin(name);
    return ls__op_end(op, of_integers(x, ls_scalar_like(x, number)));
}

static ls_tensor *add_scalar_chain(ls__chain at) {
    return at.grad;
}

ls_tensor *ls_add_scalar(ls_tensor *x, double term) {
    static const ls__unary unary = {LS__UNARY(add_scalar), LS__KEEPS_NOTHING, add_scalar_chain};
    return with_number(&unary, x, term, ls_add);
}

static ls_tensor *scale_chain(ls__chain at) {
    return ls_scale(at.grad, at.scalar);
}

ls_tensor *ls_scale(ls_tensor *x, double factor) {
    static const ls__unary unary = {LS__UNARY(scale), LS__KEEPS_NOTHING, scale_chain,
                                    LS__KERNEL(scale)};
    return with_number(&unary, x, factor, ls_mul);
}

static ls_tensor *power_of(ls_tensor *x, double exponent) {
    if (exponent == 2) {
        return ls_square(x);
    }
    if (exponent == 3) {
        return ls_mul(ls_square(x), x);
    }
    if (exponent == 0.5) {
        return ls_sqrt(x);
    }
    if (exponent == -0.5) {
        return ls_rsqrt(x);
    }
    return ls_pow(x, ls_scalar_like(x, exponent));
}

ls_tensor *ls_pow_scalar(ls_tensor *base, double exponent) {
    if (!ls__check_floats("pow_scalar", 1, (ls__inputs){{base}})) {
        return NULL;
    }
    ls__op op = ls__op_begin("pow_scalar");
    return ls__op_end(op, ls_cast(power_of(ls__widened(base), exponent), base->dtype));
}

typedef struct bounds {
    double low;
    double high;
} bounds;

static void clamp_backward(ls__node *node, ls_tensor *const *grads, ls_tensor **input_grads) {
    const bounds *range = node->state;
    ls_tensor *x = ls__saved_tensor(node, 0);
    ls_tensor *from_low = ls__only_where(ls_ge(x, ls_scalar_like(x, range->low)), grads[0]);
    input_grads[0] = ls__only_where(ls_le(x, ls_scalar_like(x, range->high)), from_low);
}

ls_tensor *ls_clamp(ls_tensor *x, double low, double high) {
    static const ls__node_type type = {"clamp", clamp_backward, .saved_count = 1,
                                       .state_size = sizeof(bounds)};
    bool has_low = low != -INFINITY;
    bool has_high = high != INFINITY;
    if (!check_numbers(type.name, x, x) || (has_low && !ls__check_holds(type.name, x, low)) ||
        (has_high && !ls__check_holds(type.name, x, high))) {
        return NULL;
    }
    ls__op op = ls__op_begin(type.name);
    const ls__kernels *kernels = ls__kernels_for(x);
    ls_tensor *out = ls__empty_like(x);
    ls__map(kernels->maximum, out, x, has_low ? ls_scalar_like(x, low) : x, 0);
    if (has_high) {
        ls__map(kernels->minimum, out, out, ls_scalar_like(x, high), 0);
    }
    ls__node *node = ls__record(&type, out, (ls__inputs){{x}});
    if (node != NULL) {
        *(bounds *)node->state = (bounds){low, high};
        ls__save(node, 0, x);
    }
    return ls__op_end(op, out);
}
