/* The gradient reducer: follows a replica's leaves through each backward pass, and averages their
 * gradients over the ranks while the pass is still running. It is reference counted. */
#ifndef LS_PARALLEL_DDP_REDUCER_H
#define LS_PARALLEL_DDP_REDUCER_H

#include <lockstep/parallel.h>

typedef struct ls__grad_reducer ls__grad_reducer;

/* Collective. Follows those of `parameters` that require a gradient, until it is freed. */
ls__grad_reducer *ls__grad_reducer_new(const ls_dict *parameters, ls_group *group,
                                       int64_t bucket_bytes);

/* Counts a recorded forward call. Returns `output` as seen through a node that brings the reducer
 * into any pass that reaches it, even one in which this rank has no gradient at all. */
ls_tensor *ls__grad_reducer_watch(ls__grad_reducer *reducer, ls_tensor *output);

#endif
