#include "ops/op.h"

enum { SAVED_LOGITS, SAVED_TARGETS, SAVED_LOG_SUMS, SAVED_COUNT };

typedef struct settings {
    int64_t ignored;
    double divisor;
} settings;

static ls__cross_entropy_args describe(ls_tensor *const saved[SAVED_COUNT], const settings *how) {
    const ls_tensor *logits = saved[SAVED_LOGITS];
    return (ls__cross_entropy_args){
        .dtype = logits->dtype,
        .rows = ls__row_count(logits),
        .classes = ls__row_width(logits),
        .ignored = how->ignored,
        .divisor = how->divisor,
        .logits = ls__data(logits),
        .targets = ls__data(saved[SAVED_TARGETS]),
        .log_sums = ls__data(saved[SAVED_LOG_SUMS]),
    };
}

static void cross_entropy_backward(ls__node *node, ls_tensor *const *grads,
                                   ls_tensor **input_grads) {
    ls_tensor *saved[SAVED_COUNT];
    ls__saved_tensors(node, saved);
    input_grads[0] = ls__empty_like(saved[SAVED_LOGITS]);
    if (ls_ok()) {
        ls__cross_entropy_args args = describe(saved, node->state);
        args.loss_grad = ls__data(grads[0]);
        args.logits_grad = ls__data(input_grads[0]);
        ls__kernels_for(grads[0])->cross_entropy_backward(&args);
    }
}

static bool check_shapes(const ls_tensor *logits, const ls_tensor *targets) {
    ls_shape leading = logits->layout.shape;
    leading.ndim--;
    if (!ls__shape_equal(&leading, &targets->layout.shape) || ls__row_width(logits) == 0) {
        ls_error_set(LS_ERR_ARGUMENT,
                     "cross_entropy: needs logits [..., V] and targets [...], not %s and %s",
                     ls__shape_phrase(&logits->layout.shape).text,
                     ls__shape_phrase(&targets->layout.shape).text);
    }
    return ls_ok();
}

ls_tensor *ls_cross_entropy(ls_tensor *logits, ls_tensor *targets,
                            const ls_cross_entropy_opts *given) {
    static const ls__node_type type = {"cross_entropy", cross_entropy_backward,
                                       .saved_count = SAVED_COUNT, .state_size = sizeof(settings)};
    ls_cross_entropy_opts opts = LS_DEFAULTS(ls_cross_entropy_opts);
    if (!ls__check_floats(type.name, 1, (ls__inputs){{logits}}) ||
        !ls__require(type.name, "targets", targets) || !ls__options_read(type.name, &opts, given) ||
        !check_shapes(logits, targets)) {
        return NULL;
    }
    ls_scope scope = ls_scope_begin();
    int64_t rows = ls__row_count(logits);
    int64_t ignored_count = 0;
    ls_tensor *saved[SAVED_COUNT];
    saved[SAVED_TARGETS] = ls__checked_ids(type.name, "target", targets, ls__row_width(logits),
                                           opts.ignore_index, &ignored_count);
    saved[SAVED_LOGITS] = ls__packed(logits);
    saved[SAVED_LOG_SUMS] = ls__empty_beside(logits, LS_FLOAT64, LS_SHAPE(rows));
    ls_tensor *losses = ls__empty_like(saved[SAVED_LOG_SUMS]);
    settings how = {opts.ignore_index, (double)ls__max(rows - ignored_count, 1)};
    if (losses != NULL) {
        ls__cross_entropy_args args = describe(saved, &how);
        args.losses = ls__data(losses);
        ls__kernels_for(logits)->cross_entropy(&args);
    }
    ls_tensor *out = ls_cast(ls_scale(ls_sum(losses, NULL), 1 / how.divisor), logits->dtype);
    ls__node *node = ls__record(&type, out, (ls__inputs){{logits}});
    if (node != NULL) {
        *(settings *)node->state = how;
        ls__save_all(node, saved);
    }
    return ls_scope_end_keeping(scope, out);
}

ls_tensor *ls_mse_loss(ls_tensor *prediction, ls_tensor *target) {
    if (!ls__check_floats("mse_loss", 2, (ls__inputs){{prediction, target}})) {
        return NULL;
    }
    /* Broadcasting [N, 1] against [N] is a classic way to train on the wrong loss. */
    if (!ls__shape_equal(&prediction->layout.shape, &target->layout.shape)) {
        ls_error_set(LS_ERR_ARGUMENT, "mse_loss: the prediction is %s, but the target is %s",
                     ls__shape_phrase(&prediction->layout.shape).text,
                     ls__shape_phrase(&target->layout.shape).text);
        return NULL;
    }
    ls_scope scope = ls_scope_begin();
    /* A square may overflow 16 bits where the mean does not. */
    ls_dtype wide = ls__dtype_wide(target->dtype);
    ls_tensor *error = ls_sub(ls_cast(prediction, wide), ls_cast(target, wide));
    ls_tensor *squares = ls_mul(error, error);
    double count = (double)ls__max(ls_tensor_numel(squares), 1);
    ls_tensor *mean = ls_scale(ls_sum(squares, NULL), 1 / count);
    return ls_scope_end_keeping(scope, ls_cast(mean, target->dtype));
}
