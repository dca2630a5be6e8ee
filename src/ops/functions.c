/* Functions of one tensor, each below its derivative. */
#include <math.h>

#include "ops/unary.h"

static ls_tensor *neg_chain(ls__chain at) {
    return ls_neg(at.grad);
}

ls_tensor *ls_neg(ls_tensor *x) {
    static const ls__unary unary = {LS__UNARY(neg), LS__KEEPS_NOTHING, neg_chain,
                                    .takes_integers = true};
    return ls__apply_unary(&unary, x, 0);
}

static ls_tensor *abs_chain(ls__chain at) {
    return ls_mul(at.grad, ls_sign(at.x));
}

ls_tensor *ls_abs(ls_tensor *x) {
    static const ls__unary unary = {LS__UNARY(abs), LS__KEEPS_X, abs_chain, .takes_integers = true};
    return ls__apply_unary(&unary, x, 0);
}

static ls_tensor *flat_chain(ls__chain at) {
    return ls_full_like(at.grad, 0);
}

ls_tensor *ls_sign(ls_tensor *x) {
    static const ls__unary unary = {LS__UNARY(sign), LS__KEEPS_NOTHING, flat_chain,
                                    .takes_integers = true};
    return ls__apply_unary(&unary, x, 0);
}

ls_tensor *ls_floor(ls_tensor *x) {
    static const ls__unary unary = {LS__UNARY(floor), LS__KEEPS_NOTHING, flat_chain};
    return ls__apply_unary(&unary, x, 0);
}

ls_tensor *ls_ceil(ls_tensor *x) {
    static const ls__unary unary = {LS__UNARY(ceil), LS__KEEPS_NOTHING, flat_chain};
    return ls__apply_unary(&unary, x, 0);
}

ls_tensor *ls_trunc(ls_tensor *x) {
    static const ls__unary unary = {LS__UNARY(trunc), LS__KEEPS_NOTHING, flat_chain};
    return ls__apply_unary(&unary, x, 0);
}

ls_tensor *ls_round(ls_tensor *x) {
    static const ls__unary unary = {LS__UNARY(round), LS__KEEPS_NOTHING, flat_chain};
    return ls__apply_unary(&unary, x, 0);
}

static ls_tensor *sqrt_chain(ls__chain at) {
    return ls_div(at.grad, ls_scale(at.y, 2));
}

ls_tensor *ls_sqrt(ls_tensor *x) {
    static const ls__unary unary = {LS__UNARY(sqrt), LS__KEEPS_Y, sqrt_chain};
    return ls__apply_unary(&unary, x, 0);
}

static ls_tensor *rsqrt_chain(ls__chain at) {
    return ls_mul(ls_scale(at.grad, -0.5), ls_pow_scalar(at.y, 3));
}

ls_tensor *ls_rsqrt(ls_tensor *x) {
    static const ls__unary unary = {LS__UNARY(rsqrt), LS__KEEPS_Y, rsqrt_chain};
    return ls__apply_unary(&unary, x, 0);
}

static ls_tensor *exp_chain(ls__chain at) {
    return ls_mul(at.grad, at.y);
}

ls_tensor *ls_exp(ls_tensor *x) {
    static const ls__unary unary = {LS__UNARY(exp), LS__KEEPS_Y, exp_chain};
    return ls__apply_unary(&unary, x, 0);
}

static ls_tensor *expm1_chain(ls__chain at) {
    return ls_mul(at.grad, ls_add_scalar(at.y, 1));
}

ls_tensor *ls_expm1(ls_tensor *x) {
    static const ls__unary unary = {LS__UNARY(expm1), LS__KEEPS_Y, expm1_chain};
    return ls__apply_unary(&unary, x, 0);
}

static ls_tensor *log_chain(ls__chain at) {
    return ls_div(at.grad, at.x);
}

ls_tensor *ls_log(ls_tensor *x) {
    static const ls__unary unary = {LS__UNARY(log), LS__KEEPS_X, log_chain};
    return ls__apply_unary(&unary, x, 0);
}

static ls_tensor *log2_chain(ls__chain at) {
    return ls_div(at.grad, ls_scale(at.x, M_LN2));
}

ls_tensor *ls_log2(ls_tensor *x) {
    static const ls__unary unary = {LS__UNARY(log2), LS__KEEPS_X, log2_chain};
    return ls__apply_unary(&unary, x, 0);
}

static ls_tensor *log1p_chain(ls__chain at) {
    return ls_div(at.grad, ls_add_scalar(at.x, 1));
}

ls_tensor *ls_log1p(ls_tensor *x) {
    static const ls__unary unary = {LS__UNARY(log1p), LS__KEEPS_X, log1p_chain};
    return ls__apply_unary(&unary, x, 0);
}

static ls_tensor *sin_chain(ls__chain at) {
    return ls_mul(at.grad, ls_cos(at.x));
}

ls_tensor *ls_sin(ls_tensor *x) {
    static const ls__unary unary = {LS__UNARY(sin), LS__KEEPS_X, sin_chain};
    return ls__apply_unary(&unary, x, 0);
}

static ls_tensor *cos_chain(ls__chain at) {
    return ls_mul(at.grad, ls_neg(ls_sin(at.x)));
}

ls_tensor *ls_cos(ls_tensor *x) {
    static const ls__unary unary = {LS__UNARY(cos), LS__KEEPS_X, cos_chain};
    return ls__apply_unary(&unary, x, 0);
}

static ls_tensor *tan_chain(ls__chain at) {
    return ls_mul(at.grad, ls_add_scalar(ls_square(at.y), 1));
}

ls_tensor *ls_tan(ls_tensor *x) {
    static const ls__unary unary = {LS__UNARY(tan), LS__KEEPS_Y, tan_chain};
    return ls__apply_unary(&unary, x, 0);
}

static ls_tensor *atan_chain(ls__chain at) {
    return ls_div(at.grad, ls_add_scalar(ls_square(at.x), 1));
}

ls_tensor *ls_atan(ls_tensor *x) {
    static const ls__unary unary = {LS__UNARY(atan), LS__KEEPS_X, atan_chain};
    return ls__apply_unary(&unary, x, 0);
}

static ls_tensor *erf_chain(ls__chain at) {
    return ls_mul(at.grad, ls_scale(ls_exp(ls_neg(ls_square(at.x))), M_2_SQRTPI));
}

ls_tensor *ls_erf(ls_tensor *x) {
    static const ls__unary unary = {LS__UNARY(erf), LS__KEEPS_X, erf_chain};
    return ls__apply_unary(&unary, x, 0);
}
