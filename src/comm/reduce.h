/* The arithmetic of reductions. Links move bytes and leave every sum to this file, so that its
 * order, and with it every bit of the result, is the same on all of them. */
#ifndef LS_COMM_REDUCE_H
#define LS_COMM_REDUCE_H

#include "comm/op.h"

typedef struct ls__term {
    int rank;
    double factor; /* the call's scale, times this rank's share of a mean */
} ls__term;

/* How one agreed call combines its ranks' values. */
typedef struct ls__reducer {
    ls_dtype dtype;
    ls_reduction reduction;
    int count;           /* of the terms: in a mean, a rank of weight 0 has none */
    ls__term *terms;     /* in rank order */
    const void **inputs; /* by rank; whoever calls ls__reduce points these at the values */
} ls__reducer;

/* False, with an error that names both, if the reduction makes no sense for the element type. */
bool ls__reduction_check(const char *op, ls_reduction reduction, ls_dtype dtype);

void ls__reducer_plan(ls__reducer *reducer, const ls__call *call, const ls__print *prints,
                      int ranks);

/* Fills `out` with inputs[0] + inputs[1] + ..., from left to right. It may be one of them. */
void ls__reduce(const ls__reducer *reducer, ls__piece out);

/* The loops behind ls__reduce, which isa/reduce.c is compiled into for each instruction set. */
void ls__reduce_plain(const ls__reducer *reducer, void *out, int64_t count);
void ls__reduce_avx2(const ls__reducer *reducer, void *out, int64_t count);

#endif
