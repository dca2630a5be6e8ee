/* The thread's place in its random streams. */
#ifndef LS_TENSOR_RANDOM_H
#define LS_TENSOR_RANDOM_H

#include "device/kernels.h"

/* Draws count their sites from 0, so these two never meet them. */
#define LS__SITE_OF_BATCHES UINT32_MAX
#define LS__SITE_OF_SAMPLING (UINT32_MAX - 1)

/* The mask for the next dropout, over a tensor of `shape` whose dimension 0 is the samples. */
ls__mask ls__next_mask(double probability, const ls_shape *shape);

#endif
