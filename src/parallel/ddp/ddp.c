/* The data-parallel wrapper: makes the replicas equal, and shows its output to the reducer. */
#include <inttypes.h>
#include <math.h>

#include "autograd/leaf.h"
#include "base/options.h"
#include "comm/group.h"
#include "nn/module.h"
#include "parallel/ddp/reducer.h"
#include "tensor/dict.h"

typedef struct ddp_state {
    ls_module *model; /* held by the wrapper, as its child */
    ls__grad_reducer *reducer;
    ls_dict *frozen; /* the parameters that the reducer does not follow */
} ddp_state;

static void finalize_ddp(void *state) {
    ddp_state *ddp = state;
    ls_release(ddp->reducer);
    ls_release(ddp->frozen);
}

static ls_tensor *ddp_forward(ls_module *self, ls_tensor *input) {
    const ddp_state *ddp = ls_module_state(self);
    for (size_t i = 0; i < ls_dict_count(ddp->frozen); i++) {
        if (ls_requires_grad(ls_dict_tensor(ddp->frozen, i))) {
            ls_error_set(LS_ERR_STATE,
                         "ddp: \"%s\" was frozen when the model was wrapped, so its gradient would "
                         "not be reduced; release the wrapper and wrap the model again",
                         ls_dict_name(ddp->frozen, i));
        }
    }
    ls_tensor *output = ls_forward(ddp->model, input);
    return ls__is_recording() ? ls__grad_reducer_watch(ddp->reducer, output) : output;
}

/* Returns the frozen ones. */
static ls_dict *check_parameters(const ls_dict *parameters) {
    ls_dict *frozen = ls_dict_new();
    for (size_t i = 0; i < ls_dict_count(parameters); i++) {
        ls_tensor *parameter = ls_dict_tensor(parameters, i);
        if (ls__leaf_of(parameter)->observer.context != NULL) {
            ls_error_set(LS_ERR_STATE, "ddp: \"%s\" already belongs to another wrapper",
                         ls_dict_name(parameters, i));
        } else if (!ls_requires_grad(parameter)) {
            ls__dict_append(frozen, ls_dict_name(parameters, i), parameter);
        }
    }
    if (ls_dict_count(frozen) == ls_dict_count(parameters)) {
        ls_error_set(LS_ERR_ARGUMENT, "ddp: the model has no parameter that requires a gradient");
    }
    return frozen;
}

/* A call's fingerprint holds the type and shape, and its label the rest. So the group's own check
 * compares the models, and names the first tensor on which they differ. */
static void broadcast_tensors(ls_group *group, const char *kind, const ls_dict *tensors) {
    for (size_t i = 0; i < ls_dict_count(tensors) && ls_ok(); i++) {
        ls_tensor *tensor = ls_dict_tensor(tensors, i);
        bool is_frozen = ls__leaf_of(tensor) != NULL && !ls_requires_grad(tensor);
        char label[600];
        snprintf(label, sizeof label, "%s%s %s", is_frozen ? "frozen " : "", kind,
                 ls_dict_name(tensors, i));
        ls_broadcast(group, (ls_buffer){ls__data(tensor), tensor->dtype, tensor->layout.shape}, 0,
                     LS_OPTS(ls_call_opts, .label = label));
        ls__mark_written(tensor);
    }
}

static bool make_replicas_equal(ls_group *group, const ls_dict *parameters, const ls_dict *buffers,
                                const ls_ddp_opts *opts) {
    broadcast_tensors(group, "parameter", parameters);
    broadcast_tensors(group, "buffer", buffers);
    if (ls_ok()) {
        char label[64];
        snprintf(label, sizeof label, "no more tensors; bucket_bytes %" PRId64, opts->bucket_bytes);
        ls_barrier(group, LS_OPTS(ls_call_opts, .label = label));
    }
    if (ls_error_code() == LS_ERR_MISMATCH) {
        ls__error_locate("ddp needs the same model and options on every rank");
    }
    return ls_ok();
}

ls_module *ls_ddp(ls_module *model, ls_group *group, const ls_ddp_opts *given) {
    ls_ddp_opts opts = LS_DEFAULTS(ls_ddp_opts);
    ls__options_read("ddp", &opts, given);
    ls__require("ddp", "the model", model);
    ls__require("ddp", "the group", group);
    ls__option_in_range("ddp", "bucket_bytes", (double)opts.bucket_bytes, 1, INFINITY);

    ls_scope scope = ls_scope_begin();
    const ls_dict *parameters = ls_module_parameters(model);
    const ls_dict *buffers = ls_module_buffers(model);
    ls_dict *frozen = check_parameters(parameters);
    ddp_state state = {model, NULL, NULL};
    ls_module *wrapper =
        ls_module_new("ddp", ddp_forward,
                      LS_OPTS(ls_module_opts, .state = &state, .state_size = sizeof state,
                              .finalize_state = finalize_ddp));
    ls__module_wrap(wrapper, model);
    /* The peers are about to wait for this rank's tensors. */
    ls__groups_tell_failure();
    if (ls_ok() && make_replicas_equal(group, parameters, buffers, &opts)) {
        ddp_state *ddp = ls_module_state(wrapper);
        ddp->frozen = ls_retain(frozen);
        ddp->reducer = ls_retain(ls__grad_reducer_new(parameters, group, opts.bucket_bytes));
        wrapper->training = model->training;
    }
    return ls_scope_end_keeping(scope, wrapper);
}
