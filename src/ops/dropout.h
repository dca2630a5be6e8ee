#ifndef LS_OPS_DROPOUT_H
#define LS_OPS_DROPOUT_H

#include "ops/op.h"

/* Dropout by a mask that has been drawn already. */
ls_tensor *ls__apply_mask(ls_tensor *x, ls__mask mask);

#endif
