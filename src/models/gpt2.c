#include "models/gpt2.h"

#include <inttypes.h>
#include <math.h>

#include "base/error.h"
#include "base/options.h"
#include "base/shape.h"
#include "nn/module.h"

static const double weight_std = 0.02;

static ls_tensor *run_child(ls_module *self, const char *name, ls_tensor *x) {
    return ls_forward(ls_module_child(self, name), x);
}

static ls_module *module_with_opts(const char *type, ls_forward_fn forward,
                                   const ls_gpt2_opts *opts) {
    return ls_module_new(type, forward,
                         LS_OPTS(ls_module_opts, .state = opts, .state_size = sizeof *opts));
}

static ls_module *linear(int64_t inputs, int64_t outputs) {
    return ls_nn_linear(inputs, outputs, LS_OPTS(ls_layer_opts, .init_std = weight_std));
}

/* Each layer adds two of these to the residual stream, whose variance should not grow with depth.
 */
static ls_module *residual_projection(int64_t inputs, const ls_gpt2_opts *opts) {
    double std = weight_std / sqrt(2 * (double)opts->layers);
    return ls_nn_linear(inputs, opts->width, LS_OPTS(ls_layer_opts, .init_std = std));
}

static ls_module *norm(const ls_gpt2_opts *opts) {
    return ls_nn_layer_norm(opts->width, LS_OPTS(ls_layer_opts, .eps = opts->eps));
}

static ls_tensor *attention_forward(ls_module *self, ls_tensor *x) { /* [B, T, C] */
    const ls_gpt2_opts *opts = ls_module_state(self);
    ls_shape by_head = LS_SHAPE(ls_tensor_size(x, 0), ls_tensor_size(x, 1), opts->heads,
                                opts->width / opts->heads);
    ls_tensor *qkv[3];
    ls_chunk(run_child(self, "c_attn", x), -1, 3, qkv);
    for (int i = 0; i < 3; i++) {
        qkv[i] = ls_transpose(ls_reshape(qkv[i], by_head), 1, 2); /* [B, H, T, D] */
    }
    double dropout = ls_module_is_training(self) ? opts->dropout : 0;
    ls_tensor *mixed = ls_attention(qkv[0], qkv[1], qkv[2],
                                    LS_OPTS(ls_attention_opts, .causal = true, .dropout = dropout));
    ls_tensor *joined = ls_reshape(ls_transpose(mixed, 1, 2), ls_tensor_shape(x));
    return run_child(self, "resid_dropout", run_child(self, "c_proj", joined));
}

static ls_module *attention(const ls_gpt2_opts *opts) {
    ls_module *module = module_with_opts("gpt2_attention", attention_forward, opts);
    ls_module_add_child(module, "c_attn", linear(opts->width, 3 * opts->width));
    ls_module_add_child(module, "c_proj", residual_projection(opts->width, opts));
    ls_module_add_child(module, "resid_dropout", ls_nn_dropout(opts->dropout));
    return module;
}

static ls_module *mlp(const ls_gpt2_opts *opts) {
    ls_module *module = ls_nn_sequential(0, NULL);
    ls_module_add_child(module, "c_fc", linear(opts->width, 4 * opts->width));
    ls_module_add_child(module, "act", ls_nn_gelu_tanh());
    ls_module_add_child(module, "c_proj", residual_projection(4 * opts->width, opts));
    ls_module_add_child(module, "dropout", ls_nn_dropout(opts->dropout));
    return module;
}

static ls_tensor *block_forward(ls_module *self, ls_tensor *x) {
    x = ls_add(x, run_child(self, "attn", run_child(self, "ln_1", x)));
    return ls_add(x, run_child(self, "mlp", run_child(self, "ln_2", x)));
}

static ls_module *block(const ls_gpt2_opts *opts) {
    ls_module *module = ls_module_new("gpt2_block", block_forward, NULL);
    ls_module_add_child(module, "ln_1", norm(opts));
    ls_module_add_child(module, "attn", attention(opts));
    ls_module_add_child(module, "ln_2", norm(opts));
    ls_module_add_child(module, "mlp", mlp(opts));
    return module;
}

static ls_tensor *transformer_forward(ls_module *self, ls_tensor *ids) {
    ls_tensor *tokens = run_child(self, "wte", ids); /* [B, T, C] */
    ls_tensor *positions = run_child(self, "wpe", ls_arange(ls_tensor_size(ids, 1))); /* [T, C] */
    ls_tensor *x = run_child(self, "drop", ls_add(tokens, positions));
    return run_child(self, "ln_f", run_child(self, "h", x));
}

static ls_module *transformer(const ls_gpt2_opts *opts) {
    const ls_layer_opts *table = LS_OPTS(ls_layer_opts, .init_std = weight_std);
    ls_module *module = ls_module_new("gpt2_transformer", transformer_forward, NULL);
    ls_module_add_child(module, "wte", ls_nn_embedding(opts->vocab, opts->width, table));
    ls_module_add_child(module, "wpe", ls_nn_embedding(opts->context, opts->width, table));
    ls_module_add_child(module, "drop", ls_nn_dropout(opts->dropout));
    ls_module *blocks = ls_nn_sequential(0, NULL);
    for (int64_t layer = 0; layer < opts->layers; layer++) {
        char name[24];
        snprintf(name, sizeof name, "%" PRId64, layer);
        ls_module_add_child(blocks, name, block(opts));
    }
    ls_module_add_child(module, "h", blocks);
    ls_module_add_child(module, "ln_f", norm(opts));
    return module;
}

static ls_tensor *gpt2_forward(ls_module *self, ls_tensor *ids) {
    const ls_gpt2_opts *opts = ls_module_state(self);
    ls_shape shape = ls_tensor_shape(ids);
    if (shape.ndim != 2 || shape.dims[1] < 1 || shape.dims[1] > opts->context) {
        ls_error_set(LS_ERR_ARGUMENT, "gpt2: needs ids [B, T] with T from 1 to %" PRId64 ", not %s",
                     opts->context, ls__shape_phrase(&shape).text);
    }
    ls_tensor *hidden = run_child(self, "transformer", ids);
    return ls_linear(hidden, ls_module_tensor(self, "transformer.wte.weight"), NULL);
}

bool ls__gpt2_check(const ls_gpt2_opts *opts) {
    ls__option_in_range("gpt2", "layers", (double)opts->layers, 1, 4096);
    ls__option_in_range("gpt2", "heads", (double)opts->heads, 1, 0x1p20);
    ls__option_in_range("gpt2", "width", (double)opts->width, 1, 0x1p20);
    ls__option_in_range("gpt2", "vocab", (double)opts->vocab, 1, 0x1p24);
    ls__option_in_range("gpt2", "context", (double)opts->context, 1, 0x1p24);
    ls__option_below("gpt2", "dropout", opts->dropout, 0, 1);
    ls__option_in_range("gpt2", "eps", opts->eps, 0, INFINITY);
    if (ls_ok() && opts->width % opts->heads != 0) {
        ls_error_set(LS_ERR_ARGUMENT,
                     "a width of %" PRId64 " does not divide among %" PRId64
                     " heads; a width of %" PRId64 " would",
                     opts->width, opts->heads, ls__round_up(opts->width, opts->heads));
    }
    return ls_ok();
}

ls_module *ls_gpt2(const ls_gpt2_opts *given) {
    ls_gpt2_opts opts = LS_DEFAULTS(ls_gpt2_opts);
    if (!ls__options_read("gpt2", &opts, given) || !ls__gpt2_check(&opts)) {
        return NULL;
    }
    ls_scope scope = ls_scope_begin();
    ls_module *model = module_with_opts("gpt2", gpt2_forward, &opts);
    ls_module_add_child(model, "transformer", transformer(&opts));
    return ls_scope_end_keeping(scope, model);
}

double ls__gpt2_parameter_count(const ls_gpt2_opts *opts) {
    double width = (double)opts->width;
    double per_layer = 12 * width * width + 13 * width;
    return (double)opts->layers * per_layer + (double)(opts->vocab + opts->context + 2) * width;
}

/* A layer saves 16 widths: two norms' inputs and outputs, q, k and v, the heads' output, and the
 * MLP's hidden values before and after GELU. Gradients in flight take about as much as one layer.
 */
double ls__gpt2_activations_per_token(const ls_gpt2_opts *opts) {
    return 16 * (double)opts->width * (double)(opts->layers + 1) + 2 * (double)opts->vocab;
}

const ls_gpt2_opts *ls__gpt2_opts_of(const char *op, ls_module *model) {
    if (!ls__require(op, "the model", model)) {
        return NULL;
    }
    ls_module *inner = ls__module_unwrap(model);
    if (inner->forward != gpt2_forward) {
        ls_error_set(LS_ERR_ARGUMENT, "%s: needs a model from ls_gpt2, not a %s", op, inner->type);
        return NULL;
    }
    return ls_module_state(inner);
}

int64_t ls_model_context(ls_module *model) {
    const ls_gpt2_opts *opts = ls__gpt2_opts_of("model_context", model);
    return opts == NULL ? 0 : opts->context;
}
