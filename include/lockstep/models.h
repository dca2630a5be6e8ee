/* Language models. Each takes ids [B, T] and gives logits [B, T, vocab]. */
#ifndef LOCKSTEP_MODELS_H
#define LOCKSTEP_MODELS_H

#include <lockstep/nn.h>

LS_BEGIN_DECLS

typedef struct ls_gpt2_opts {
    size_t size;
    int64_t layers;  /* at most 4096 */
    int64_t heads;   /* must divide the width */
    int64_t width;   /* at most 2^20 */
    int64_t vocab;   /* at most 2^24 */
    int64_t context; /* the most positions; at most 2^24 */
    double dropout;  /* of the embeddings, the attention weights and both residual branches */
    double eps;      /* of the norms */
} ls_gpt2_opts;
#define ls_gpt2_opts_defaults                                                                      \
    .layers = 4, .heads = 4, .width = 128, .vocab = 256, .context = 64, .dropout = 0, .eps = 1e-5

/* A new GPT-2 in float32, with Hugging Face's parameter names and a head tied to the token table.
 * Weights are drawn with deviation 0.02, less by sqrt(2 * layers) in the residual projections. */
ls_module *ls_gpt2(const ls_gpt2_opts *opts);

/* The next two take a model from this header, wrapped or not. */

/* The most positions that it can see at once, or 0 on failure. */
int64_t ls_model_context(ls_module *model);

/* Writes config.json and model.safetensors, as transformers reads them, into a folder that exists.
 * It replaces neither. */
ls_status ls_model_save(ls_module *model, const char *folder);

/* Reads such a folder, and returns the model set to evaluation. A missing or surplus weight, or a
 * setting that this model would have to ignore, is an error. */
ls_module *ls_model_load(const char *folder);

LS_END_DECLS

#endif
