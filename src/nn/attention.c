#include <inttypes.h>
#include <math.h>

#include "nn/layers.h"

typedef struct multihead {
    int64_t heads;
    ls_attention_opts opts; /* holds a reference to its mask */
} multihead;

static void release_mask(void *state) {
    ls_release(((multihead *)state)->opts.mask);
}

static ls_tensor *multihead_forward(ls_module *self, ls_tensor *x) { /* [B, T, C] */
    const multihead *state = ls_module_state(self);
    ls_shape shape = ls_tensor_shape(x);
    if (shape.ndim != 3) {
        ls_error_set(LS_ERR_ARGUMENT, "multihead_attention: needs [B, T, width], not %s",
                     ls__shape_phrase(&shape).text);
        return NULL;
    }
    ls_tensor *projected = ls_linear(x, ls_module_tensor(self, "in_proj_weight"),
                                     ls__optional_tensor(self, "in_proj_bias"));
    ls_shape by_head =
        LS_SHAPE(shape.dims[0], shape.dims[1], state->heads, shape.dims[2] / state->heads);
    ls_tensor *qkv[3];
    ls_chunk(projected, -1, 3, qkv);
    for (int i = 0; i < 3; i++) {
        qkv[i] = ls_transpose(ls_reshape(qkv[i], by_head), 1, 2); /* [B, H, T, D] */
    }
    ls_attention_opts opts = state->opts;
    opts.dropout = ls_module_is_training(self) ? opts.dropout : 0;
    ls_tensor *mixed = ls_attention(qkv[0], qkv[1], qkv[2], &opts);
    return ls_forward(ls_module_child(self, "out_proj"),
                      ls_reshape(ls_transpose(mixed, 1, 2), shape));
}

static void add_projections(ls_module *module, int64_t width, const ls_layer_opts *opts) {
    ls_shape shape = LS_SHAPE(3 * width, width);
    double bound = sqrt(6 / (4 * (double)width)); /* Glorot and Bengio's */
    ls_module_add_parameter(module, "in_proj_weight",
                            opts->init_std > 0 ? ls_normal(opts->dtype, shape, 0, opts->init_std)
                                               : ls_uniform(opts->dtype, shape, -bound, bound));
    ls_layer_opts unbiased = *opts;
    unbiased.bias = false;
    ls_module *out_proj = ls_nn_linear(width, width, &unbiased);
    if (opts->bias) {
        ls_module_add_parameter(module, "in_proj_bias", ls_zeros(opts->dtype, LS_SHAPE(3 * width)));
        ls_module_add_parameter(out_proj, "bias", ls_zeros(opts->dtype, LS_SHAPE(width)));
    }
    ls_module_add_child(module, "out_proj", out_proj);
}

ls_module *ls_nn_multihead_attention(int64_t width, int64_t heads,
                                     const ls_attention_opts *attention,
                                     const ls_layer_opts *given) {
    const char *type = "multihead_attention";
    multihead state = {heads, LS_DEFAULTS(ls_attention_opts)};
    ls_layer_opts opts;
    if (!ls__read_layer_opts(type, &opts, given) ||
        !ls__options_read(type, &state.opts, attention) ||
        !ls__option_below(type, "dropout", state.opts.dropout, 0, 1) ||
        !ls__check_layer_size(type, "width", width) ||
        !ls__check_layer_size(type, "heads", heads)) {
        return NULL;
    }
    if (width % heads != 0) {
        ls_error_set(LS_ERR_ARGUMENT,
                     "%s: a width of %" PRId64 " does not divide among %" PRId64 " heads", type,
                     width, heads);
    }
    ls_scope scope = ls_scope_begin();
    ls_module *module =
        ls_module_new(type, multihead_forward,
                      LS_OPTS(ls_module_opts, .state = &state, .state_size = sizeof state,
                              .finalize_state = release_mask));
    if (module != NULL) {
        ls_retain(state.opts.mask);
        add_projections(module, width, &opts);
    }
    return ls_scope_end_keeping(scope, module);
}
