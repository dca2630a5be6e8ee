/* A normalisation and its derivative from plain ops, for the higher orders of the fused norms. */
#ifndef LS_OPS_NORM_H
#define LS_OPS_NORM_H

#include "ops/common.h"

typedef struct ls__normalised {
    ls_tensor *values; /* (x - mean) rstd */
    ls_tensor *x_grad; /* for the given gradient of those */
} ls__normalised;

/* `dims` has keepdim. If it does not centre, the mean is taken for 0. */
ls__normalised ls__normalise_plainly(ls_tensor *x, ls_tensor *grad, const ls_dims_opts *dims,
                                     double eps, bool centres);

#endif
