/* Layers that only call an op. */
#include "nn/layers.h"

typedef struct call {
    ls_tensor *(*plain)(ls_tensor *x);
    ls_tensor *(*with_number)(ls_tensor *x, double number);
    ls_tensor *(*along)(ls_tensor *x, int dim);
    double number;
    int dims[2];
} call;

static ls_tensor *call_forward(ls_module *self, ls_tensor *x) {
    const call *c = ls_module_state(self);
    if (c->with_number != NULL) {
        return c->with_number(x, c->number);
    }
    return c->along != NULL ? c->along(x, c->dims[0]) : c->plain(x);
}

static ls_module *calling(const char *type, ls_forward_fn forward, call c) {
    return ls__layer_new(type, forward, &c, sizeof c);
}

ls_module *ls_nn_relu(void) {
    return calling("relu", call_forward, (call){.plain = ls_relu});
}

ls_module *ls_nn_sigmoid(void) {
    return calling("sigmoid", call_forward, (call){.plain = ls_sigmoid});
}

ls_module *ls_nn_tanh(void) {
    return calling("tanh", call_forward, (call){.plain = ls_tanh});
}

ls_module *ls_nn_softplus(void) {
    return calling("softplus", call_forward, (call){.plain = ls_softplus});
}

ls_module *ls_nn_silu(void) {
    return calling("silu", call_forward, (call){.plain = ls_silu});
}

ls_module *ls_nn_gelu(void) {
    return calling("gelu", call_forward, (call){.plain = ls_gelu});
}

ls_module *ls_nn_gelu_tanh(void) {
    return calling("gelu_tanh", call_forward, (call){.plain = ls_gelu_tanh});
}

ls_module *ls_nn_leaky_relu(double negative_slope) {
    return calling("leaky_relu", call_forward,
                   (call){.with_number = ls_leaky_relu, .number = negative_slope});
}

ls_module *ls_nn_elu(double alpha) {
    return calling("elu", call_forward, (call){.with_number = ls_elu, .number = alpha});
}

ls_module *ls_nn_softmax(int dim) {
    return calling("softmax", call_forward, (call){.along = ls_softmax, .dims = {dim}});
}

ls_module *ls_nn_log_softmax(int dim) {
    return calling("log_softmax", call_forward, (call){.along = ls_log_softmax, .dims = {dim}});
}

static ls_tensor *flatten_forward(ls_module *self, ls_tensor *x) {
    const call *c = ls_module_state(self);
    return ls_flatten(x, c->dims[0], c->dims[1]);
}

ls_module *ls_nn_flatten(int first, int last) {
    return calling("flatten", flatten_forward, (call){.dims = {first, last}});
}

static ls_tensor *dropout_forward(ls_module *self, ls_tensor *x) {
    const call *c = ls_module_state(self);
    return ls_dropout(x, ls_module_is_training(self) ? c->number : 0);
}

ls_module *ls_nn_dropout(double probability) {
    ls__option_below("nn_dropout", "the probability", probability, 0, 1);
    return calling("dropout", dropout_forward, (call){.number = probability});
}
