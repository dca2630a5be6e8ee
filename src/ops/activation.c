/* Activations, each below its derivative. Most have a fused one too, for the first order. */
#include <math.h>

#include "ops/unary.h"

static ls_tensor *is_positive(ls_tensor *x) {
    return ls_gt(x, ls_scalar_like(x, 0));
}

static ls_tensor *relu_chain(ls__chain at) {
    return ls_masked_fill(at.grad, ls__equals(at.y, 0), 0);
}

/* The output is positive where the input is, and the next layer keeps it anyway. */
ls_tensor *ls_relu(ls_tensor *x) {
    static const ls__unary unary = {LS__UNARY(relu), LS__KEEPS_Y, relu_chain,
                                    LS__KERNEL(relu_backward)};
    return ls__apply_unary(&unary, x, 0);
}

static ls_tensor *leaky_relu_chain(ls__chain at) {
    return ls_where(is_positive(at.x), at.grad, ls_scale(at.grad, at.scalar));
}

ls_tensor *ls_leaky_relu(ls_tensor *x, double negative_slope) {
    static const ls__unary unary = {LS__UNARY(leaky_relu), LS__KEEPS_X, leaky_relu_chain,
                                    LS__KERNEL(leaky_relu_backward)};
    return ls__apply_unary(&unary, x, negative_slope);
}

static ls_tensor *elu_chain(ls__chain at) {
    /* Masked, since an overflow on the side that is not chosen would make the next order NaN. */
    ls_tensor *below = ls_masked_fill(at.x, ls_ge(at.x, ls_scalar_like(at.x, 0)), 0);
    ls_tensor *slope = ls_scale(ls_exp(below), at.scalar);
    return ls_where(is_positive(at.x), at.grad, ls_mul(at.grad, slope));
}

ls_tensor *ls_elu(ls_tensor *x, double alpha) {
    static const ls__unary unary = {LS__UNARY(elu), LS__KEEPS_X, elu_chain};
    return ls__apply_unary(&unary, x, alpha);
}

static ls_tensor *sigmoid_chain(ls__chain at) {
    return ls_mul(at.grad, ls_mul(at.y, ls__one_minus(at.y)));
}

ls_tensor *ls_sigmoid(ls_tensor *x) {
    static const ls__unary unary = {LS__UNARY(sigmoid), LS__KEEPS_Y, sigmoid_chain,
                                    LS__KERNEL(sigmoid_backward)};
    return ls__apply_unary(&unary, x, 0);
}

static ls_tensor *tanh_chain(ls__chain at) {
    return ls_mul(at.grad, ls__one_minus(ls_square(at.y)));
}

ls_tensor *ls_tanh(ls_tensor *x) {
    static const ls__unary unary = {LS__UNARY(tanh), LS__KEEPS_Y, tanh_chain,
                                    LS__KERNEL(tanh_backward)};
    return ls__apply_unary(&unary, x, 0);
}

static ls_tensor *softplus_chain(ls__chain at) {
    return ls_mul(at.grad, ls_sigmoid(at.x));
}

ls_tensor *ls_softplus(ls_tensor *x) {
    static const ls__unary unary = {LS__UNARY(softplus), LS__KEEPS_X, softplus_chain};
    return ls__apply_unary(&unary, x, 0);
}

ls_tensor *ls_logsigmoid(ls_tensor *x) {
    if (!ls__check_floats("logsigmoid", 1, (ls__inputs){{x}})) {
        return NULL;
    }
    ls__op op = ls__op_begin("logsigmoid");
    return ls__op_end(op, ls_neg(ls_softplus(ls_neg(x))));
}

static ls_tensor *silu_chain(ls__chain at) {
    ls_tensor *x = ls__widened(at.x);
    ls_tensor *gate = ls_sigmoid(x);
    ls_tensor *slope = ls_mul(gate, ls_add_scalar(ls_mul(x, ls__one_minus(gate)), 1));
    return ls_mul(ls__widened(at.grad), slope);
}

ls_tensor *ls_silu(ls_tensor *x) {
    static const ls__unary unary = {LS__UNARY(silu), LS__KEEPS_X, silu_chain,
                                    LS__KERNEL(silu_backward)};
    return ls__apply_unary(&unary, x, 0);
}

static ls_tensor *gelu_chain(ls__chain at) {
    ls_tensor *x = ls__widened(at.x);
    ls_tensor *below = ls_scale(ls_add_scalar(ls_erf(ls_scale(x, M_SQRT1_2)), 1), 0.5);
    ls_tensor *density = ls_scale(ls_exp(ls_scale(ls_square(x), -0.5)), 1 / sqrt(2 * M_PI));
    return ls_mul(ls__widened(at.grad), ls_add(below, ls_mul(x, density)));
}

ls_tensor *ls_gelu(ls_tensor *x) {
    static const ls__unary unary = {LS__UNARY(gelu), LS__KEEPS_X, gelu_chain,
                                    LS__KERNEL(gelu_backward)};
    return ls__apply_unary(&unary, x, 0);
}

/* The function is x sigmoid(u), with u = linear x + cubic x^3. */
static ls_tensor *gelu_tanh_chain(ls__chain at) {
    const double linear = 2 * sqrt(2 / M_PI);
    const double cubic = 0.044715 * linear;
    ls_tensor *x = ls__widened(at.x);
    ls_tensor *square = ls_square(x);
    ls_tensor *gate = ls_sigmoid(ls_mul(x, ls_add_scalar(ls_scale(square, cubic), linear)));
    ls_tensor *u_slope = ls_add_scalar(ls_scale(square, 3 * cubic), linear);
    ls_tensor *gate_slope = ls_mul(ls_mul(gate, ls__one_minus(gate)), u_slope);
    return ls_mul(ls__widened(at.grad), ls_add(gate, ls_mul(x, gate_slope)));
}

ls_tensor *ls_gelu_tanh(ls_tensor *x) {
    static const ls__unary unary = {LS__UNARY(gelu_tanh), LS__KEEPS_X, gelu_tanh_chain,
                                    LS__KERNEL(gelu_tanh_backward)};
    return ls__apply_unary(&unary, x, 0);
}
