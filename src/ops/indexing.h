/* Gather and its transpose, for int64 indices that are known to fit. `dim` is not negative. */
#ifndef LS_OPS_INDEXING_H
#define LS_OPS_INDEXING_H

#include "ops/common.h"

ls_tensor *ls__gather(ls_tensor *x, int dim, ls_tensor *index);

/* Adds `source`, of the shape of `index`, into a copy of `base`, or if that is NULL into zeros. */
ls_tensor *ls__scatter_add(ls_tensor *base, ls_shape shape, int dim, ls_tensor *index,
                           ls_tensor *source);

#endif
