/* Running the nodes of a plan, on the calling thread. */
#ifndef LS_AUTOGRAD_SCHEDULER_H
#define LS_AUTOGRAD_SCHEDULER_H

#include "autograd/plan.h"

/* The little arithmetic that the scheduler needs from the layer above it. */
typedef struct ls__arithmetic {
    ls_tensor *(*add)(ls_tensor *a, ls_tensor *b);
    ls_tensor *(*sum_to_shape)(ls_tensor *x, ls_shape shape);
    ls_tensor *(*cast)(ls_tensor *x, ls_dtype dtype);
} ls__arithmetic;

/* Called as the library loads, by the code that records ops. */
void ls__set_arithmetic(const ls__arithmetic *table);

/* Starts from the root's task, whose gradient is in place, and stops at the first error. */
void ls__run_plan(ls__plan *plan, bool retain_graph);

#endif
