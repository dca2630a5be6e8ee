#include "support/op_cases.h"

static ls_tensor *sum_all(ls_tensor *const *x) {
    return ls_sum(x[0], NULL);
}

static ls_tensor *sum_outer(ls_tensor *const *x) {
    return ls_sum(x[0], LS_OPTS(ls_dims_opts, .dims = LS_SHAPE(0, -1), .keepdim = true));
}

static ls_tensor *mean_all(ls_tensor *const *x) {
    return ls_mean(x[0], NULL);
}

static ls_tensor *mean_middle(ls_tensor *const *x) {
    return ls_mean(x[0], LS_OPTS(ls_dims_opts, .dims = LS_SHAPE(1)));
}

static const ls_dims_opts middle = {sizeof middle, {1, {1}}, false};
static const ls_dims_opts outer = {sizeof outer, {2, {0, -1}}, true};

static ls_tensor *prod_case(ls_tensor *const *x) {
    return ls_prod(x[0], &middle);
}

static ls_tensor *cumsum_case(ls_tensor *const *x) {
    return ls_cumsum(x[0], 1);
}

static ls_tensor *amax_case(ls_tensor *const *x) {
    return ls_amax(x[0], &outer);
}

static ls_tensor *amin_case(ls_tensor *const *x) {
    return ls_amin(x[0], &middle);
}

static ls_tensor *max_case(ls_tensor *const *x) {
    return ls_max(x[0], -1, false, NULL);
}

static ls_tensor *min_case(ls_tensor *const *x) {
    return ls_min(x[0], 1, true, NULL);
}

static ls_tensor *var_case(ls_tensor *const *x) {
    return ls_var(x[0], 1, &outer);
}

static ls_tensor *std_case(ls_tensor *const *x) {
    return ls_std(x[0], 0, &middle);
}

static ls_tensor *logsumexp_case(ls_tensor *const *x) {
    return ls_logsumexp(x[0], &middle);
}

static ls_tensor *vector_norm_case(ls_tensor *const *x) {
    return ls_add(ls_vector_norm(x[0], 2, &middle), ls_vector_norm(x[0], 3, &middle));
}

const op_case reductions_cases[] = {
    {"sum", sum_all, 1, {{2, {7, 301}}}},
    {"sum, of outer dimensions", sum_outer, 1, {{3, {3, 5, 19}}}},
    {"mean", mean_all, 1, {{2, {5, 13}}}},
    {"mean, of the middle", mean_middle, 1, {{3, {3, 7, 261}}}},
    {"mean, of a long middle", mean_middle, 1, {{3, {2, 1031, 5}}}},
    {"prod", prod_case, 1, {{3, {2, 5, 3}}}},
    {"cumsum", cumsum_case, 1, {{3, {2, 5, 19}}}},
    {"cumsum, of rows", cumsum_case, 1, {{2, {3, 37}}}},
    {"cumsum, large", cumsum_case, 1, {{3, {7, 37, 261}}}},
    {"amax", amax_case, 1, {{3, {3, 5, 19}}}, DISTINCT},
    {"amin", amin_case, 1, {{3, {2, 5, 19}}}, DISTINCT},
    {"amin, large", amin_case, 1, {{3, {7, 37, 261}}}, DISTINCT},
    {"max", max_case, 1, {{2, {3, 37}}}, DISTINCT},
    {"min", min_case, 1, {{3, {2, 5, 19}}}, DISTINCT},
    {"var", var_case, 1, {{3, {3, 5, 7}}}},
    {"std", std_case, 1, {{3, {3, 7, 5}}}},
    {"logsumexp", logsumexp_case, 1, {{3, {3, 7, 5}}}},
    {"vector_norm", vector_norm_case, 1, {{3, {3, 7, 5}}}},
    {NULL},
};
