/* The losses that compare two tensors element by element. */
#include "ops/loss.h"

#include <float.h>
#include <math.h>

bool ls__check_loss_reduction(const char *op, ls_loss_reduction reduction) {
    return ls__option_in_range(op, "the reduction", reduction, LS_LOSS_MEAN, LS_LOSS_NONE);
}

ls_tensor *ls__reduce_losses(ls_tensor *losses, ls_loss_reduction reduction) {
    if (reduction == LS_LOSS_NONE) {
        return losses;
    }
    ls_tensor *total = ls_sum(losses, NULL);
    double count = (double)ls__max(ls_tensor_numel(losses), 1);
    return reduction == LS_LOSS_SUM ? total : ls_scale(total, 1 / count);
}

typedef struct pair {
    ls_tensor *prediction;
    ls_tensor *target;
    double threshold;
    ls_tensor *pos_weight;
} pair;

static ls_tensor *pointwise(const char *name, ls_tensor *(*losses_of)(pair x), pair x,
                            const ls_loss_opts *given) {
    ls_loss_opts opts = LS_DEFAULTS(ls_loss_opts);
    if (!ls__check_floats(name, 2, (ls__inputs){{x.prediction, x.target, x.pos_weight}}) ||
        !ls__options_read(name, &opts, given) || !ls__check_loss_reduction(name, opts.reduction)) {
        return NULL;
    }
    /* Broadcasting [N, 1] against [N] is a classic way to train on the wrong loss. */
    const ls_shape *shape = &x.target->layout.shape;
    if (!ls__shape_equal(&x.prediction->layout.shape, shape)) {
        ls_error_set(LS_ERR_ARGUMENT, "%s: the prediction is %s, but the target is %s", name,
                     ls__shape_phrase(&x.prediction->layout.shape).text,
                     ls__shape_phrase(shape).text);
    } else if (x.pos_weight != NULL && !ls__shape_expands_to(&x.pos_weight->layout.shape, shape)) {
        ls_error_set(LS_ERR_ARGUMENT, "%s: a pos_weight of %s does not broadcast to %s", name,
                     ls__shape_phrase(&x.pos_weight->layout.shape).text,
                     ls__shape_phrase(shape).text);
    }
    ls__op op = ls__op_begin(name);
    /* One loss may overflow 16 bits where the mean does not. */
    pair wide = {ls__widened(x.prediction), ls__widened(x.target), x.threshold,
                 ls__widened(x.pos_weight)};
    ls_tensor *out = ls__reduce_losses(losses_of(wide), opts.reduction);
    return ls__op_end(op, ls_cast(out, x.target->dtype));
}

static ls_tensor *squared_errors(pair x) {
    return ls_square(ls_sub(x.prediction, x.target));
}

ls_tensor *ls_mse_loss(ls_tensor *prediction, ls_tensor *target, const ls_loss_opts *opts) {
    return pointwise("mse_loss", squared_errors, (pair){prediction, target}, opts);
}

static ls_tensor *absolute_errors(pair x) {
    return ls_abs(ls_sub(x.prediction, x.target));
}

ls_tensor *ls_l1_loss(ls_tensor *prediction, ls_tensor *target, const ls_loss_opts *opts) {
    return pointwise("l1_loss", absolute_errors, (pair){prediction, target}, opts);
}

/* With c the error e clamped to the threshold, both branches are c (e - c / 2). */
static ls_tensor *huber_losses(pair x) {
    ls_tensor *error = ls_sub(x.prediction, x.target);
    ls_tensor *clamped = ls_clamp(error, -x.threshold, x.threshold);
    return ls_mul(clamped, ls_sub(error, ls_scale(clamped, 0.5)));
}

ls_tensor *ls_huber_loss(ls_tensor *prediction, ls_tensor *target, double delta,
                         const ls_loss_opts *opts) {
    ls__option_in_range("huber_loss", "delta", delta, FLT_MIN, INFINITY);
    return pointwise("huber_loss", huber_losses, (pair){prediction, target, delta}, opts);
}

static ls_tensor *smooth_l1_losses(pair x) {
    return x.threshold == 0 ? absolute_errors(x) : ls_scale(huber_losses(x), 1 / x.threshold);
}

ls_tensor *ls_smooth_l1_loss(ls_tensor *prediction, ls_tensor *target, double beta,
                             const ls_loss_opts *opts) {
    ls__option_in_range("smooth_l1_loss", "beta", beta, 0, INFINITY);
    return pointwise("smooth_l1_loss", smooth_l1_losses, (pair){prediction, target, beta}, opts);
}

/* log(x), or log1p(x) for a `pole` of -1, but at least -100. No infinity arises on the way. */
static ls_tensor *bounded_log(ls_tensor *x, double pole) {
    ls_tensor *is_pole = ls__equals(x, pole);
    ls_tensor *safe = ls_masked_fill(x, is_pole, 1);
    ls_tensor *logarithm = pole == 0 ? ls_log(safe) : ls_log1p(safe);
    return ls_clamp(ls_masked_fill(logarithm, is_pole, -100), -100, INFINITY);
}

enum { SAVED_PROBABILITY, SAVED_TARGET, SAVED_COUNT };

/* The bound on the logarithms would stop the gradient just where the prediction is most wrong. */
static void binary_backward(ls__node *node, ls_tensor *const *grads, ls_tensor **input_grads) {
    ls_tensor *p = ls__saved_tensor(node, SAVED_PROBABILITY);
    if (ls__needs_grad(node, 0)) {
        ls_tensor *error = ls_sub(p, ls__saved_tensor(node, SAVED_TARGET));
        ls_tensor *spread = ls_clamp(ls_mul(p, ls__one_minus(p)), 1e-12, INFINITY);
        input_grads[0] = ls_mul(grads[0], ls_div(error, spread));
    }
    if (ls__needs_grad(node, 1)) {
        input_grads[1] = ls_mul(grads[0], ls_sub(bounded_log(ls_neg(p), -1), bounded_log(p, 0)));
    }
}

static ls_tensor *binary_losses(pair x) {
    static const ls__node_type type = {"binary_cross_entropy", binary_backward,
                                       .saved_count = SAVED_COUNT};
    ls_tensor *p = ls_detach(x.prediction);
    ls_tensor *target = ls_detach(x.target);
    ls_tensor *out = ls_sub(ls_mul(ls_add_scalar(target, -1), bounded_log(ls_neg(p), -1)),
                            ls_mul(target, bounded_log(p, 0)));
    ls__node *node = ls__record(&type, out, (ls__inputs){{x.prediction, x.target}});
    ls__save(node, SAVED_PROBABILITY, x.prediction);
    ls__save(node, SAVED_TARGET, x.target);
    return out;
}

ls_tensor *ls_binary_cross_entropy(ls_tensor *probability, ls_tensor *target,
                                   const ls_loss_opts *opts) {
    return pointwise("binary_cross_entropy", binary_losses, (pair){probability, target}, opts);
}

static ls_tensor *logit_losses(pair x) {
    ls_tensor *positive = x.pos_weight == NULL ? x.target : ls_mul(x.target, x.pos_weight);
    return ls_add(ls_mul(positive, ls_softplus(ls_neg(x.prediction))),
                  ls_mul(ls__one_minus(x.target), ls_softplus(x.prediction)));
}

ls_tensor *ls_binary_cross_entropy_with_logits(ls_tensor *logits, ls_tensor *target,
                                               ls_tensor *pos_weight, const ls_loss_opts *opts) {
    return pointwise("binary_cross_entropy_with_logits", logit_losses,
                     (pair){logits, target, .pos_weight = pos_weight}, opts);
}

static ls_tensor *divergences(pair x) {
    ls_tensor *is_zero = ls__equals(x.target, 0);
    ls_tensor *log_ratio = ls_sub(ls_log(ls_masked_fill(x.target, is_zero, 1)), x.prediction);
    return ls_mul(x.target, ls_masked_fill(log_ratio, is_zero, 0));
}

ls_tensor *ls_kl_div(ls_tensor *log_probability, ls_tensor *target, const ls_loss_opts *opts) {
    return pointwise("kl_div", divergences, (pair){log_probability, target}, opts);
}
