#ifndef LS_OPTIM_CLIP_H
#define LS_OPTIM_CLIP_H

#include <lockstep/tensor.h>

/* The norm of all the tensors, which are contiguous, as one vector. NaN on failure. */
double ls__norm_of(const ls_dict *tensors);

#endif
