/* Differentiable operations, under PyTorch's names and with its meaning.
 *
 * Each returns a tensor of the innermost scope, or NULL with an error. Inputs may have any strides
 * and may be empty. They must share one element type: nothing is promoted, so use ls_cast. Unless
 * it says otherwise, an op takes floating types only. float32 has the fast kernels. */
#ifndef LOCKSTEP_OPS_H
#define LOCKSTEP_OPS_H

#include <lockstep/autograd.h>
#include <lockstep/ops/custom.h>
#include <lockstep/ops/embedding.h>
#include <lockstep/ops/in_place.h>

LS_BEGIN_DECLS

/* ---- Arithmetic. Shapes broadcast. The first three also take integer types, which wrap. ---- */

ls_tensor *ls_add(ls_tensor *a, ls_tensor *b);
ls_tensor *ls_sub(ls_tensor *a, ls_tensor *b);
ls_tensor *ls_mul(ls_tensor *a, ls_tensor *b);
ls_tensor *ls_div(ls_tensor *a, ls_tensor *b);
ls_tensor *ls_scale(ls_tensor *x, double factor);

/* ---- Activations ---- */

ls_tensor *ls_relu(ls_tensor *x);

/* GELU in the tanh form that GPT-2 uses. */
ls_tensor *ls_gelu_tanh(ls_tensor *x);

/* Zeroes each element with `probability`, which is below 1, and scales up the rest. Dimension 0 is
 * the samples; see ls_random_begin_step. */
ls_tensor *ls_dropout(ls_tensor *x, double probability);

/* ---- Views, of any type. They share the elements of `x`. ---- */

/* One size may be -1, for whatever is left. Copies if no strides can express the new shape. */
ls_tensor *ls_reshape(ls_tensor *x, ls_shape shape);
ls_tensor *ls_transpose(ls_tensor *x, int dim_a, int dim_b);

/* Dimension d of the result is dimension order.dims[d] of `x`. */
ls_tensor *ls_permute(ls_tensor *x, ls_shape order);

/* Broadcasts `x` to `shape`. */
ls_tensor *ls_expand(ls_tensor *x, ls_shape shape);

/* Positions [start, start + length) of one dimension. */
ls_tensor *ls_narrow(ls_tensor *x, int dim, int64_t start, int64_t length);

/* Cuts a dimension into `count` equal parts, at most 65536. They are NULL after a failure. */
ls_status ls_chunk(ls_tensor *x, int dim, int count, ls_tensor **parts);

/* ---- Copies, of any type ---- */

ls_tensor *ls_clone(ls_tensor *x);

/* These two return `x` itself if there is nothing to do. */
ls_tensor *ls_contiguous(ls_tensor *x);
ls_tensor *ls_cast(ls_tensor *x, ls_dtype dtype);

/* ---- Sums ---- */

typedef struct ls_sum_opts {
    size_t size;
    ls_shape dims; /* to sum over, such as LS_SHAPE(0, -1); none means all */
    bool keepdim;
} ls_sum_opts;
#define ls_sum_opts_defaults .dims = {0, {0}}, .keepdim = false

ls_tensor *ls_sum(ls_tensor *x, const ls_sum_opts *opts);
ls_tensor *ls_mean(ls_tensor *x, const ls_sum_opts *opts);

/* ---- Layers ---- */

/* [..., K] times [K, N] gives [..., N]. */
ls_tensor *ls_matmul(ls_tensor *a, ls_tensor *b);

/* x weight^T + bias, for x [..., in], weight [out, in], and bias [out] or NULL. */
ls_tensor *ls_linear(ls_tensor *x, ls_tensor *weight, ls_tensor *bias);

/* Normalises the last dimension. `weight` and `bias` have its size. */
ls_tensor *ls_layer_norm(ls_tensor *x, ls_tensor *weight, ls_tensor *bias, double eps);

typedef struct ls_attention_opts {
    size_t size;
    bool causal;    /* query i sees keys 0 to i */
    double dropout; /* of the attention weights */
    double scale;   /* of the scores; 0 means 1 / sqrt(D) */
} ls_attention_opts;
#define ls_attention_opts_defaults .causal = false, .dropout = 0, .scale = 0

/* Scaled dot-product attention of q [B, H, Tq, D] over k and v [B, H, Tk, D], giving [B, H, Tq, D].
 * The scores are never stored. The result is laid out so that joining its heads copies nothing. */
ls_tensor *ls_attention(ls_tensor *q, ls_tensor *k, ls_tensor *v, const ls_attention_opts *opts);

/* ---- Losses. Each is a mean, and the mean of nothing is 0, so an empty batch is harmless. ---- */

typedef struct ls_cross_entropy_opts {
    size_t size;
    int64_t ignore_index; /* targets of this value do not count */
} ls_cross_entropy_opts;
#define ls_cross_entropy_opts_defaults .ignore_index = (-100)

/* For logits [..., V], with the classes last, and integer targets [...]. */
ls_tensor *ls_cross_entropy(ls_tensor *logits, ls_tensor *targets,
                            const ls_cross_entropy_opts *opts);

/* The two have the same shape. */
ls_tensor *ls_mse_loss(ls_tensor *prediction, ls_tensor *target);

LS_END_DECLS

#endif
