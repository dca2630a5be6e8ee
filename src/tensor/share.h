#ifndef LS_TENSOR_SHARE_H
#define LS_TENSOR_SHARE_H

#include "tensor/tensor.h"

/* ls_tensor_over, with whole options. `op` names the caller in errors. */
ls_tensor *ls__tensor_over(const char *op, ls_dtype dtype, ls_shape shape, void *data,
                           const ls_over_opts *opts);

#endif
