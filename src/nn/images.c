/* Convolutions and pools as layers. */
#include <inttypes.h>

#include "nn/layers.h"
#include "ops/sweep.h"

typedef ls_tensor *(*conv_fn)(ls_tensor *x, ls_tensor *weight, ls_tensor *bias,
                              const ls_conv_opts *opts);

typedef struct convolution {
    conv_fn run;
    ls_conv_opts opts;
} convolution;

static ls_tensor *conv_forward(ls_module *self, ls_tensor *x) {
    const convolution *state = ls_module_state(self);
    return state->run(x, ls_module_tensor(self, "weight"), ls__optional_tensor(self, "bias"),
                      &state->opts);
}

static bool check_channels(const char *type, int64_t inputs, int64_t outputs, int64_t groups) {
    if (ls__check_layer_size(type, "inputs", inputs) &&
        ls__check_layer_size(type, "outputs", outputs) &&
        ls__check_layer_size(type, "groups", groups) &&
        (inputs % groups != 0 || outputs % groups != 0)) {
        ls_error_set(LS_ERR_ARGUMENT,
                     "%s: %" PRId64 " inputs and %" PRId64 " outputs do not make %" PRId64
                     " groups",
                     type, inputs, outputs, groups);
    }
    return ls_ok();
}

static ls_module *conv_new(const char *type, conv_fn run, int64_t inputs, int64_t outputs,
                           ls_shape window, const ls_conv_opts *given, const ls_layer_opts *layer) {
    convolution state = {run, LS_DEFAULTS(ls_conv_opts)};
    ls_layer_opts opts;
    int64_t sizes[2];
    ls__sweep sweeps[2];
    if (!ls__read_layer_opts(type, &opts, layer) || !ls__options_read(type, &state.opts, given) ||
        !ls__read_pair(type, "the window", window, 1, sizes) ||
        !ls__read_sweeps(type, state.opts.stride, state.opts.padding, state.opts.dilation,
                         sweeps) ||
        !check_channels(type, inputs, outputs, state.opts.groups)) {
        return NULL;
    }
    bool is_transposed = run == ls_conv_transpose2d;
    ls_shape weight =
        LS_SHAPE(is_transposed ? inputs : outputs,
                 (is_transposed ? outputs : inputs) / state.opts.groups, sizes[0], sizes[1]);
    weight.ndim -= run == ls_conv1d;
    ls_scope scope = ls_scope_begin();
    ls_module *module = ls__layer_new(type, conv_forward, &state, sizeof state);
    ls__add_weight_and_bias(module, weight, outputs, &opts);
    return ls_scope_end_keeping(scope, module);
}

ls_module *ls_nn_conv1d(int64_t inputs, int64_t outputs, int64_t window, const ls_conv_opts *conv,
                        const ls_layer_opts *opts) {
    return conv_new("conv1d", ls_conv1d, inputs, outputs, LS_SHAPE(window), conv, opts);
}

ls_module *ls_nn_conv2d(int64_t inputs, int64_t outputs, ls_shape window, const ls_conv_opts *conv,
                        const ls_layer_opts *opts) {
    return conv_new("conv2d", ls_conv2d, inputs, outputs, window, conv, opts);
}

ls_module *ls_nn_conv_transpose2d(int64_t inputs, int64_t outputs, ls_shape window,
                                  const ls_conv_opts *conv, const ls_layer_opts *opts) {
    return conv_new("conv_transpose2d", ls_conv_transpose2d, inputs, outputs, window, conv, opts);
}

typedef ls_tensor *(*pool_fn)(ls_tensor *x, ls_shape window, const ls_pool_opts *opts);

typedef struct pool {
    pool_fn run;
    ls_shape window;
    ls_pool_opts opts;
} pool;

static ls_tensor *pool_forward(ls_module *self, ls_tensor *x) {
    const pool *state = ls_module_state(self);
    return state->run(x, state->window, &state->opts);
}

static ls_module *pool_new(const char *type, pool_fn run, ls_shape window,
                           const ls_pool_opts *given) {
    pool state = {run, window, LS_DEFAULTS(ls_pool_opts)};
    int64_t sizes[2];
    ls__options_read(type, &state.opts, given);
    ls__read_pair(type, "the window", window, 1, sizes);
    return ls__layer_new(type, pool_forward, &state, sizeof state);
}

ls_module *ls_nn_max_pool2d(ls_shape window, const ls_pool_opts *opts) {
    return pool_new("max_pool2d", ls_max_pool2d, window, opts);
}

ls_module *ls_nn_avg_pool2d(ls_shape window, const ls_pool_opts *opts) {
    return pool_new("avg_pool2d", ls_avg_pool2d, window, opts);
}

static ls_tensor *adaptive_forward(ls_module *self, ls_tensor *x) {
    return ls_adaptive_avg_pool2d(x, *(const ls_shape *)ls_module_state(self));
}

ls_module *ls_nn_adaptive_avg_pool2d(ls_shape output_size) {
    const char *type = "adaptive_avg_pool2d";
    int64_t sizes[2];
    ls__read_pair(type, "the output size", output_size, 1, sizes);
    return ls__layer_new(type, adaptive_forward, &output_size, sizeof output_size);
}
