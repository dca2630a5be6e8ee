/* Ops that combine the elements along some dimensions. */
#ifndef LOCKSTEP_OPS_REDUCTIONS_H
#define LOCKSTEP_OPS_REDUCTIONS_H

#include <lockstep/autograd.h>

LS_BEGIN_DECLS

typedef struct ls_dims_opts {
    size_t size;
    ls_shape dims; /* to reduce, such as LS_SHAPE(0, -1); none means all */
    bool keepdim;  /* leave them in place, with size 1 */
} ls_dims_opts;
#define ls_dims_opts_defaults .dims = {0, {0}}, .keepdim = false

/* ---- Of any type ---- */

/* These three give int64 for an integer type or bool. ls_cumsum gives the running sums. */
ls_tensor *ls_sum(ls_tensor *x, const ls_dims_opts *opts);
ls_tensor *ls_prod(ls_tensor *x, const ls_dims_opts *opts);
ls_tensor *ls_cumsum(ls_tensor *x, int dim);

/* Whether some element is not 0, and whether none is 0, as bool. */
ls_tensor *ls_any(ls_tensor *x, const ls_dims_opts *opts);
ls_tensor *ls_all(ls_tensor *x, const ls_dims_opts *opts);

/* The largest and the smallest of at least one element, or NaN if any is NaN. Elements that tie
 * share the gradient. */
ls_tensor *ls_amax(ls_tensor *x, const ls_dims_opts *opts);
ls_tensor *ls_amin(ls_tensor *x, const ls_dims_opts *opts);

/* Where that first stands along one dimension, as int64. */
ls_tensor *ls_argmax(ls_tensor *x, int dim, bool keepdim);
ls_tensor *ls_argmin(ls_tensor *x, int dim, bool keepdim);

/* The element there, which alone gets the gradient. `indices`, unless NULL, gets its position. */
ls_tensor *ls_max(ls_tensor *x, int dim, bool keepdim, ls_tensor **indices);
ls_tensor *ls_min(ls_tensor *x, int dim, bool keepdim, ls_tensor **indices);

/* ---- Of floating types ---- */

/* The mean of nothing is NaN. */
ls_tensor *ls_mean(ls_tensor *x, const ls_dims_opts *opts);

/* The squared deviations over their count less `correction`, for which PyTorch's default is 1, and
 * the root of that. The root's slope at 0 is taken as 0. */
ls_tensor *ls_var(ls_tensor *x, double correction, const ls_dims_opts *opts);
ls_tensor *ls_std(ls_tensor *x, double correction, const ls_dims_opts *opts);

/* log(sum(e^x)), without overflow. */
ls_tensor *ls_logsumexp(ls_tensor *x, const ls_dims_opts *opts);

/* sum(|x|^order)^(1 / order), for an order from 1 to INFINITY. */
ls_tensor *ls_vector_norm(ls_tensor *x, double order, const ls_dims_opts *opts);

LS_END_DECLS

#endif
