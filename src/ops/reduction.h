/* What the reductions share. */
#ifndef LS_OPS_REDUCTION_H
#define LS_OPS_REDUCTION_H

#include "ops/common.h"

/* The dimensions that a call reduces. */
typedef struct ls__reduced {
    bool is_named[LS_MAX_DIMS];
    ls_shape input;
    ls_shape kept; /* the input's, with 1 where it is reduced */
    ls_shape result;
    int64_t terms;        /* in each element of the result */
    ls_dims_opts keeping; /* the caller's options, with keepdim */
} ls__reduced;

/* Checks `x` and the options. */
bool ls__read_dims(const char *op, ls_tensor *x, const ls_dims_opts *opts, ls__reduced *reduced);

/* Arguments that run along dimensions [first, end) of a contiguous tensor. */
ls__fold_args ls__fold_along(const ls_tensor *x, int first, int end);

/* Folds a contiguous tensor wherever `kept`, of as many dimensions, has size 1 and it does not.
 * Records nothing, and returns `x` itself if there is no such place. */
ls_tensor *ls__fold_to(ls__fold_kernel kernel, ls_tensor *x, const ls_shape *kept);

/* The type of a sum: at least float32, or else int64. */
ls_dtype ls__sum_type(ls_dtype dtype);

#endif
