#include <math.h>

#include "base/error.h"
#include "base/options.h"
#include "nn/module.h"

static bool read_options(const char *op, ls_layer_opts *opts, const ls_layer_opts *given) {
    *opts = (ls_layer_opts)LS_DEFAULTS(ls_layer_opts);
    return ls__options_read(op, opts, given) &&
           ls__option_in_range(op, "init_std", opts->init_std, 0, INFINITY) &&
           ls__option_in_range(op, "eps", opts->eps, 0, INFINITY);
}

static bool check_size(const char *op, const char *name, int64_t size) {
    return ls__option_in_range(op, name, (double)size, 1, INFINITY);
}

/* A module whose state is one number. */
static ls_module *module_with(const char *type, ls_forward_fn forward, double setting) {
    return ls_module_new(type, forward,
                         LS_OPTS(ls_module_opts, .state = &setting, .state_size = sizeof setting));
}

static double setting_of(ls_module *module) {
    return *(const double *)ls_module_state(module);
}

static ls_tensor *linear_forward(ls_module *self, ls_tensor *x) {
    return ls_linear(x, ls_module_tensor(self, "weight"), ls_module_tensor(self, "bias"));
}

static ls_tensor *unbiased_linear_forward(ls_module *self, ls_tensor *x) {
    return ls_linear(x, ls_module_tensor(self, "weight"), NULL);
}

ls_module *ls_nn_linear(int64_t inputs, int64_t outputs, const ls_layer_opts *given) {
    ls_layer_opts opts;
    if (!read_options("nn_linear", &opts, given) || !check_size("nn_linear", "inputs", inputs) ||
        !check_size("nn_linear", "outputs", outputs)) {
        return NULL;
    }
    ls_scope scope = ls_scope_begin();
    ls_module *module =
        ls_module_new("linear", opts.bias ? linear_forward : unbiased_linear_forward, NULL);
    bool is_normal = opts.init_std > 0;
    double bound = 1 / sqrt((double)inputs);
    ls_shape shape = LS_SHAPE(outputs, inputs);
    ls_module_add_parameter(module, "weight",
                            is_normal ? ls_normal(opts.dtype, shape, 0, opts.init_std)
                                      : ls_uniform(opts.dtype, shape, -bound, bound));
    if (opts.bias) {
        ls_module_add_parameter(module, "bias",
                                is_normal
                                    ? ls_zeros(opts.dtype, LS_SHAPE(outputs))
                                    : ls_uniform(opts.dtype, LS_SHAPE(outputs), -bound, bound));
    }
    return ls_scope_end_keeping(scope, module);
}

static ls_tensor *embedding_forward(ls_module *self, ls_tensor *ids) {
    return ls_embedding(ids, ls_module_tensor(self, "weight"), NULL);
}

ls_module *ls_nn_embedding(int64_t count, int64_t width, const ls_layer_opts *given) {
    ls_layer_opts opts;
    if (!read_options("nn_embedding", &opts, given) ||
        !check_size("nn_embedding", "count", count) ||
        !check_size("nn_embedding", "width", width)) {
        return NULL;
    }
    ls_scope scope = ls_scope_begin();
    ls_module *module = ls_module_new("embedding", embedding_forward, NULL);
    double std = opts.init_std > 0 ? opts.init_std : 1;
    ls_module_add_parameter(module, "weight",
                            ls_normal(opts.dtype, LS_SHAPE(count, width), 0, std));
    return ls_scope_end_keeping(scope, module);
}

static ls_tensor *layer_norm_forward(ls_module *self, ls_tensor *x) {
    return ls_layer_norm(x, ls_module_tensor(self, "weight"), ls_module_tensor(self, "bias"),
                         setting_of(self));
}

ls_module *ls_nn_layer_norm(int64_t width, const ls_layer_opts *given) {
    ls_layer_opts opts;
    if (!read_options("nn_layer_norm", &opts, given) ||
        !check_size("nn_layer_norm", "width", width)) {
        return NULL;
    }
    ls_scope scope = ls_scope_begin();
    ls_module *module = module_with("layer_norm", layer_norm_forward, opts.eps);
    ls_module_add_parameter(module, "weight", ls_full(opts.dtype, LS_SHAPE(width), 1));
    ls_module_add_parameter(module, "bias", ls_zeros(opts.dtype, LS_SHAPE(width)));
    return ls_scope_end_keeping(scope, module);
}

static ls_tensor *dropout_forward(ls_module *self, ls_tensor *x) {
    return ls_dropout(x, ls_module_is_training(self) ? setting_of(self) : 0);
}

ls_module *ls_nn_dropout(double probability) {
    ls__option_below("nn_dropout", "the probability", probability, 0, 1);
    return module_with("dropout", dropout_forward, probability);
}

static ls_tensor *relu_forward(ls_module *self, ls_tensor *x) {
    (void)self;
    return ls_relu(x);
}

ls_module *ls_nn_relu(void) {
    return ls_module_new("relu", relu_forward, NULL);
}

static ls_tensor *gelu_forward(ls_module *self, ls_tensor *x) {
    (void)self;
    return ls_gelu_tanh(x);
}

ls_module *ls_nn_gelu_tanh(void) {
    return ls_module_new("gelu_tanh", gelu_forward, NULL);
}

static ls_tensor *sequential_forward(ls_module *self, ls_tensor *x) {
    ls_scope scope = ls_scope_begin();
    for (size_t i = 0; i < self->member_count; i++) {
        if (self->members[i].kind == LS__CHILD) {
            /* Lets go of the previous child's output. */
            x = ls_scope_end_keeping(scope, ls_forward(self->members[i].object, x));
        }
    }
    return x;
}

ls_module *ls_nn_sequential(size_t count, ls_module *const *children) {
    if (count > 0 && !ls__require("nn_sequential", "children", children)) {
        return NULL;
    }
    ls_module *module = ls_module_new("sequential", sequential_forward, NULL);
    for (size_t i = 0; i < count; i++) {
        char name[24];
        snprintf(name, sizeof name, "%zu", i);
        ls_module_add_child(module, name, children[i]);
    }
    return ls_ok() ? module : NULL;
}
