/* The training loop. */
#include <lockstep/optim.h>
#include <lockstep/parallel.h>

#include <inttypes.h>
#include <math.h>

#include "base/clock.h"
#include "base/host.h"
#include "base/job.h"
#include "comm/failure.h"
#include "optim/clip.h"
#include "tensor/dict.h"
#include "train/outputs.h"

static const double mebibyte = 1 << 20;

typedef struct run {
    ls_group *group;
    ls__run_setup setup;
    ls__outputs outputs;
    ls_module *model;
    ls_module *replica; /* the model, wrapped if there are other ranks */
    ls_optim *optim;
    ls_loader *loader;
    ls_train_report report;
} run;

/* An error that is the job's and not one rank's goes to the launcher with no rank's name on it. */
static void post_common_error(const run *r) {
    if (!ls_ok()) {
        ls__job_post_failure(ls_group_rank(r->group), ls_error_code(), ls_error_message());
    }
}

static void publish(run *r, ls_train_stage stage) {
    const ls_train_opts *opts = &r->setup.opts;
    r->report.stage = stage;
    ls__outputs_log(&r->outputs, &r->report);
    if (ls_ok() && opts->on_report != NULL && ls_group_rank(r->group) == 0) {
        opts->on_report(&r->report, opts->user);
    }
}

/* No rank allocates or writes anything until all have passed their checks. */
static bool prepare(run *r, const ls_train_opts *opts) {
    char description[512] = "";
    if (ls__run_set_up(&r->setup, opts, ls_group_size(r->group))) {
        ls__run_describe(&r->setup, description, sizeof description);
    }
    post_common_error(r);
    if (ls_barrier(r->group, LS_OPTS(ls_call_opts, .label = description)) == LS_ERR_MISMATCH) {
        ls__error_locate("every rank must train with the same options and data");
    }
    if (ls_ok() && ls_group_rank(r->group) == 0) {
        ls__outputs_claim(&r->outputs, &r->setup);
        post_common_error(r);
    }
    return ls_barrier(r->group, LS_OPTS(ls_call_opts, .label = "outputs claimed")) == LS_OK;
}

static void build(run *r) {
    const ls_train_opts *opts = &r->setup.opts;
    ls_random_seed(opts->seed);
    r->model = ls_gpt2(opts->model);
    r->replica = ls_group_size(r->group) > 1 ? ls_ddp(r->model, r->group, NULL) : r->model;
    r->optim = ls_adamw(r->replica,
                        LS_OPTS(ls_adamw_opts, .beta2 = opts->beta2,
                                .weight_decay = opts->weight_decay, .decay_matrices_only = true));
    r->loader =
        ls_loader_new(r->setup.training, r->group,
                      LS_OPTS(ls_loader_opts, .context = opts->model->context, .batch = opts->batch,
                              .parts = (int)opts->accumulate, .seed = opts->seed));
    r->report = (ls_train_report){
        .ranks = ls_group_size(r->group),
        .parameters = ls__dict_numel(ls_module_parameters(r->model)),
        .training_tokens = ls_dataset_length(r->setup.training),
        .validation_tokens = ls_dataset_length(r->setup.validation),
        .folder = r->outputs.folder_lock == NULL ? NULL : r->outputs.folder.text,
        .grad_norm = NAN,
        .val_loss = NAN,
    };
}

/* Leaves the gradient of the mean loss over all ranks' tokens, and returns that loss. */
static double compute_gradients(run *r, int64_t step) {
    int parts = (int)r->setup.opts.accumulate;
    double loss = 0;
    double tokens = 0;
    for (int part = 0; part < parts && ls_ok(); part++) {
        ls_scope scope = ls_scope_begin();
        ls_batch batch = ls_loader_batch(r->loader, step, part);
        ls_scope forward = ls_scope_begin();
        ls_tensor *mean = ls_cross_entropy(ls_forward(r->replica, batch.x), batch.y, NULL);
        /* Without this, the logits would be held all through backward. */
        mean = ls_scope_end_keeping(forward, mean);
        ls_backward(mean, LS_OPTS(ls_backward_opts, .scale = batch.share,
                                  .count = (double)batch.count, .reduce = part == parts - 1));
        loss += batch.share * ls_item(mean);
        tokens += (double)batch.count;
        ls_scope_end(scope);
    }
    char label[48];
    snprintf(label, sizeof label, "step %" PRId64 ", loss", step + 1);
    ls_all_reduce(r->group, ls_buffer_of(&loss, LS_FLOAT64, 1), LS_MEAN,
                  LS_OPTS(ls_call_opts, .label = label, .weight = tokens));
    return loss;
}

/* `value` is the same on all ranks, so all of them stop here. */
static void require_finite(const run *r, const char *what, double value, const char *when) {
    if (ls_ok() && !isfinite(value)) {
        ls_error_set(LS_ERR_NUMERIC,
                     "%s is %s %s step %" PRId64 ": training has diverged, and nothing was saved; "
                     "try a lower learning rate",
                     what, isnan(value) ? "NaN" : "infinite", when, r->report.step);
        post_common_error(r);
    }
}

static void measure_memory(run *r) {
    ls_train_report *report = &r->report;
    double weights_and_grads = 2 * sizeof(float) * (double)report->parameters;
    double bytes[2] = {weights_and_grads + (double)ls_optim_state_bytes(r->optim),
                       ls__host_peak_memory()};
    ls_all_reduce(r->group, ls_buffer_of(bytes, LS_FLOAT64, 2), LS_MAX,
                  LS_OPTS(ls_call_opts, .label = "memory"));
    report->state_mib = bytes[0] / mebibyte;
    report->peak_mib = bytes[1] / mebibyte;
}

static void take_step(run *r, int64_t step) {
    const ls_train_opts *opts = &r->setup.opts;
    ls_train_report *report = &r->report;
    double start = ls__now();
    report->step = step + 1;
    report->lr =
        ls_cosine_lr(step, opts->steps, opts->lr,
                     LS_OPTS(ls_cosine_opts, .min_lr = opts->min_lr, .warmup = opts->warmup));
    report->loss = compute_gradients(r, step);
    require_finite(r, "the loss", report->loss, "at");
    if (opts->clip > 0) {
        report->grad_norm = ls_clip_grad_norm(r->replica, opts->clip);
        require_finite(r, "the gradient's norm", report->grad_norm, "at");
    }
    ls_optim_set_lr(r->optim, report->lr);
    ls_optim_step(r->optim);
    ls_optim_zero_grad(r->optim);
    measure_memory(r);
    double seconds = ls__now() - start;
    report->step_ms = 1e3 * seconds;
    report->tokens_per_s = (double)(opts->batch * opts->model->context) / seconds;
    publish(r, LS_TRAIN_STEPPED);
}

static void finish(run *r) {
    /* No loss has seen the last update yet. */
    require_finite(r, "a weight", ls__norm_of(ls_module_parameters(r->model)), "after");
    ls_module_set_training(r->model, false);
    if (r->setup.validation != NULL) {
        r->report.val_loss =
            ls_evaluate(r->model, r->setup.validation, r->group,
                        LS_OPTS(ls_evaluate_opts, .batch = r->setup.most_sequences));
        require_finite(r, "the validation loss", r->report.val_loss, "after");
    }
    ls__outputs_save(&r->outputs, r->model);
    publish(r, LS_TRAIN_FINISHED);
    ls_barrier(r->group, LS_OPTS(ls_call_opts, .label = "model saved"));
}

ls_module *ls_train(ls_group *group, const ls_train_opts *opts) {
    ls__groups_tell_failure();
    if (!ls__require("train", "the group", group)) {
        return NULL;
    }
    ls_scope scope = ls_scope_begin();
    bool was_recording = ls_set_grad_enabled(true);
    run r = {.group = group};
    if (prepare(&r, opts)) {
        build(&r);
        publish(&r, LS_TRAIN_STARTED);
        for (int64_t step = 0; step < r.setup.opts.steps && ls_ok(); step++) {
            take_step(&r, step);
        }
        finish(&r);
    }
    ls__outputs_close(&r.outputs);
    ls_set_grad_enabled(was_recording);
    return ls_scope_end_keeping(scope, r.model);
}
