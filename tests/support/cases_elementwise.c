#include "support/op_cases.h"

static ls_tensor *scale(ls_tensor *const *x) {
    return ls_scale(x[0], -1.75);
}

static ls_tensor *gelu(ls_tensor *const *x) {
    return ls_gelu_tanh(ls_scale(x[0], 2));
}

static ls_tensor *dropout(ls_tensor *const *x) {
    return ls_dropout(x[0], 0.3);
}

static ls_tensor *tan_case(ls_tensor *const *x) {
    return ls_tan(ls_scale(x[0], 0.5));
}

/* Moved off the whole numbers and the halves, where these jump. */
static ls_tensor *rounding_case(ls_tensor *const *x) {
    ls_tensor *y = ls_add_scalar(x[0], -1.0 / 128);
    return ls_mul(x[0], ls_add(ls_add(ls_floor(y), ls_ceil(y)), ls_add(ls_trunc(y), ls_round(y))));
}

static ls_tensor *add_scalar_case(ls_tensor *const *x) {
    return ls_add_scalar(x[0], 0.3);
}

static ls_tensor *pow_scalar_case(ls_tensor *const *x) {
    return ls_pow_scalar(x[0], -1.3);
}

static ls_tensor *clamp_case(ls_tensor *const *x) {
    return ls_clamp(x[0], -65.0 / 128, 129.0 / 128);
}

static ls_tensor *leaky_relu_case(ls_tensor *const *x) {
    return ls_leaky_relu(x[0], 0.2);
}

static ls_tensor *elu_case(ls_tensor *const *x) {
    return ls_elu(x[0], 0.7);
}

static ls_tensor *where_case(ls_tensor *const *x) {
    return ls_where(ls_gt(x[0], x[1]), ls_square(x[0]), x[1]);
}

static ls_tensor *where_by_others(ls_tensor *const *x) {
    ls_tensor *is_positive = ls_eq(x[0], ls_abs(x[0]));
    ls_tensor *is_negative = ls_ne(x[1], ls_abs(x[1]));
    return ls_where(ls_logical_xor(is_positive, ls_logical_or(is_negative, ls_le(x[0], x[1]))),
                    x[0], x[1]);
}

static ls_tensor *masked_fill_case(ls_tensor *const *x) {
    return ls_masked_fill(x[0], ls_lt(ls_select(x[0], 0, 1), ls_scalar_like(x[0], 0)), 3);
}

static ls_tensor *softmax_case(ls_tensor *const *x) {
    return ls_softmax(x[0], -1);
}

static ls_tensor *log_softmax_case(ls_tensor *const *x) {
    return ls_log_softmax(x[0], 1);
}

const op_case elementwise_cases[] = {
    {"add", NULL, 2, {{2, {3, 37}}, {2, {3, 37}}}, .binary = ls_add},
    {"add, broadcast both ways", NULL, 2, {{3, {4, 1, 19}}, {2, {5, 1}}}, .binary = ls_add},
    {"add, of scalars", NULL, 2, {{0, {0}}, {0, {0}}}, .binary = ls_add},
    {"add, large", NULL, 2, {{2, {131, 523}}, {1, {523}}}, .binary = ls_add},
    {"add, empty", NULL, 2, {{2, {0, 5}}, {1, {5}}}, .binary = ls_add},
    {"sub", NULL, 2, {{3, {2, 3, 17}}, {2, {3, 17}}}, .binary = ls_sub},
    {"mul", NULL, 2, {{2, {7, 33}}, {2, {7, 1}}}, .binary = ls_mul},
    {"mul, by a scalar", NULL, 2, {{0, {0}}, {1, {300}}}, .binary = ls_mul},
    {"mul, by itself", NULL, 1, {{1, {41}}}, .unary = ls_square},
    {"div", NULL, 2, {{2, {5, 21}}, {1, {21}}}, .binary = ls_div},
    {"scale", scale, 1, {{1, {67}}}},
    {"relu", NULL, 1, {{2, {3, 43}}}, .unary = ls_relu},
    {"gelu_tanh", gelu, 1, {{2, {5, 59}}}},
    {"gelu_tanh, of one", gelu, 1, {{1, {1}}}},
    {"dropout", dropout, 1, {{3, {3, 7, 13}}}},
    {"dropout, large", dropout, 1, {{2, {9, 1999}}}},
    {"neg", NULL, 1, {{1, {37}}}, .unary = ls_neg},
    {"abs", NULL, 1, {{1, {37}}}, .unary = ls_abs},
    {"sign", NULL, 1, {{1, {37}}}, .unary = ls_sign},
    {"exp", NULL, 1, {{1, {37}}}, .unary = ls_exp},
    {"expm1", NULL, 1, {{1, {37}}}, .unary = ls_expm1},
    {"sin", NULL, 1, {{1, {37}}}, .unary = ls_sin},
    {"cos", NULL, 1, {{1, {37}}}, .unary = ls_cos},
    {"atan", NULL, 1, {{1, {37}}}, .unary = ls_atan},
    {"erf", NULL, 1, {{1, {37}}}, .unary = ls_erf},
    {"reciprocal", NULL, 1, {{1, {37}}}, .unary = ls_reciprocal},
    {"sigmoid", NULL, 1, {{1, {37}}}, .unary = ls_sigmoid},
    {"logsigmoid", NULL, 1, {{1, {37}}}, .unary = ls_logsigmoid},
    {"tanh", NULL, 1, {{1, {37}}}, .unary = ls_tanh},
    {"softplus", NULL, 1, {{1, {37}}}, .unary = ls_softplus},
    {"silu", NULL, 1, {{1, {37}}}, .unary = ls_silu},
    {"gelu", NULL, 1, {{1, {37}}}, .unary = ls_gelu},
    {"sqrt", NULL, 1, {{1, {37}}}, POSITIVE, .unary = ls_sqrt},
    {"rsqrt", NULL, 1, {{1, {37}}}, POSITIVE, .unary = ls_rsqrt},
    {"log", NULL, 1, {{1, {37}}}, POSITIVE, .unary = ls_log},
    {"log2", NULL, 1, {{1, {37}}}, POSITIVE, .unary = ls_log2},
    {"log1p", NULL, 1, {{1, {37}}}, POSITIVE, .unary = ls_log1p},
    {"tan", tan_case, 1, {{1, {37}}}},
    {"rounding", rounding_case, 1, {{1, {37}}}, POSITIVE},
    {"add_scalar", add_scalar_case, 1, {{1, {37}}}},
    {"pow", NULL, 2, {{2, {3, 19}}, {1, {19}}}, POSITIVE, .binary = ls_pow},
    {"pow_scalar", pow_scalar_case, 1, {{1, {37}}}, POSITIVE},
    {"maximum", NULL, 2, {{2, {3, 19}}, {1, {19}}}, DISTINCT, .binary = ls_maximum},
    {"minimum", NULL, 2, {{2, {3, 1}}, {2, {3, 19}}}, DISTINCT, .binary = ls_minimum},
    {"clamp", clamp_case, 1, {{1, {37}}}},
    {"leaky_relu", leaky_relu_case, 1, {{1, {37}}}},
    {"elu", elu_case, 1, {{1, {37}}}},
    {"where", where_case, 2, {{2, {3, 37}}, {1, {37}}}, DISTINCT},
    {"where, by the other comparisons", where_by_others, 2, {{2, {3, 1}}, {2, {3, 37}}}, DISTINCT},
    {"masked_fill", masked_fill_case, 1, {{2, {3, 37}}}},
    {"softmax", softmax_case, 1, {{2, {3, 37}}}},
    {"softmax, large", softmax_case, 1, {{2, {67, 211}}}},
    {"softmax, empty", softmax_case, 1, {{2, {3, 0}}}},
    {"log_softmax", log_softmax_case, 1, {{3, {2, 19, 3}}}},
    {NULL},
};
