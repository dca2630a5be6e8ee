/* The arithmetic of reductions. Transports move bytes and leave every sum to this file, so that
 * its order, and with it every bit of the result, is the same on all of them. */
#ifndef LS_COMM_REDUCE_H
#define LS_COMM_REDUCE_H

#include "base/job.h"
#include "comm/call.h"

/* How one agreed call combines its ranks' values. */
typedef struct ls__reducer {
    ls_dtype dtype;
    ls_reduction reduction;
    int count; /* of the ranks that contribute: in a mean, those of weight 0 do not */
    int ranks[LS__MAX_LOCAL_RANKS];
    double shares[LS__MAX_LOCAL_RANKS]; /* of a mean, adding up to 1 */
} ls__reducer;

/* NULL for a value that is no reduction. */
const char *ls__reduction_name(ls_reduction reduction);

void ls__reducer_init(ls__reducer *reducer, const ls__call *const *calls, int size);

/* out[i] = inputs[0][first + i] + inputs[1][first + i] + ..., from left to right, for i below
 * `count`. `inputs` has one array for each rank. */
void ls__reduce(const ls__reducer *reducer, void *out, const void *const *inputs, int64_t first,
                int64_t count);

#endif
