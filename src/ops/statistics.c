/* Reductions that are composed of sums. Each works in a wide type, since the sum of 16-bit values
 * may overflow where the result does not. */
#include <math.h>

#include "ops/reduction.h"

/* Gives the result in the shape `reduced->kept`. */
typedef ls_tensor *(*statistic_fn)(ls_tensor *x, const ls__reduced *reduced, double setting);

static ls_tensor *statistic(const char *name, statistic_fn compute, ls_tensor *x,
                            const ls_dims_opts *opts, double setting) {
    ls__reduced reduced;
    if (!ls__check_floats(name, 1, (ls__inputs){{x}}) || !ls__read_dims(name, x, opts, &reduced)) {
        return NULL;
    }
    ls__op op = ls__op_begin(name);
    ls_tensor *out = compute(ls__widened(x), &reduced, setting);
    if (reduced.result.ndim != reduced.kept.ndim) {
        out = ls_reshape(out, reduced.result);
    }
    return ls__op_end(op, ls_cast(out, x->dtype));
}

/* The sum over the count of its terms, less `correction`. */
static ls_tensor *average(ls_tensor *x, const ls__reduced *reduced, double correction) {
    ls_tensor *total = ls_sum(x, &reduced->keeping);
    if (reduced->terms == 0) {
        return ls_add_scalar(total, NAN); /* 0 / 0 would make the second gradient NaN too */
    }
    return ls_div(total, ls_scalar_like(total, fmax((double)reduced->terms - correction, 0)));
}

ls_tensor *ls_mean(ls_tensor *x, const ls_dims_opts *opts) {
    return statistic("mean", average, x, opts, 0);
}

static ls_tensor *variance(ls_tensor *x, const ls__reduced *reduced, double correction) {
    return average(ls_square(ls_sub(x, average(x, reduced, 0))), reduced, correction);
}

ls_tensor *ls_var(ls_tensor *x, double correction, const ls_dims_opts *opts) {
    ls__option_in_range("var", "the correction", correction, 0, INFINITY);
    return statistic("var", variance, x, opts, correction);
}

/* x^(1 / order), with a slope of 0 and not of infinity at 0. */
static ls_tensor *root(ls_tensor *x, double order) {
    ls_tensor *is_zero = ls__equals(x, 0);
    return ls_masked_fill(ls_pow_scalar(ls_masked_fill(x, is_zero, 1), 1 / order), is_zero, 0);
}

static ls_tensor *deviation(ls_tensor *x, const ls__reduced *reduced, double correction) {
    return root(variance(x, reduced, correction), 2);
}

ls_tensor *ls_std(ls_tensor *x, double correction, const ls_dims_opts *opts) {
    ls__option_in_range("std", "the correction", correction, 0, INFINITY);
    return statistic("std", deviation, x, opts, correction);
}

/* Any shift gives the same function, so the largest element serves as a constant. */
static ls_tensor *log_of_sum(ls_tensor *x, const ls__reduced *reduced, double unused) {
    (void)unused;
    if (reduced->terms == 0) {
        return ls_add_scalar(ls_sum(x, &reduced->keeping), -INFINITY);
    }
    ls_tensor *largest = ls_amax(ls_detach(x), &reduced->keeping);
    ls_tensor *shift = ls_masked_fill(largest, ls_isinf(largest), 0);
    return ls_add(ls_log(ls_sum(ls_exp(ls_sub(x, shift)), &reduced->keeping)), shift);
}

ls_tensor *ls_logsumexp(ls_tensor *x, const ls_dims_opts *opts) {
    return statistic("logsumexp", log_of_sum, x, opts, 0);
}

static ls_tensor *norm(ls_tensor *x, const ls__reduced *reduced, double order) {
    if (order == 1 || reduced->terms == 0) {
        return ls_sum(ls_abs(x), &reduced->keeping);
    }
    if (order == INFINITY) {
        return ls_amax(ls_abs(x), &reduced->keeping);
    }
    ls_tensor *powers = order == 2 ? ls_square(x) : ls_pow_scalar(ls_abs(x), order);
    return root(ls_sum(powers, &reduced->keeping), order);
}

ls_tensor *ls_vector_norm(ls_tensor *x, double order, const ls_dims_opts *opts) {
    if (order != INFINITY) {
        ls__option_in_range("vector_norm", "the order", order, 1, INFINITY);
    }
    return statistic("vector_norm", norm, x, opts, order);
}
