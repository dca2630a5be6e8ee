/* Running the nodes of a plan, on the calling thread. */
#ifndef LS_AUTOGRAD_SCHEDULER_H
#define LS_AUTOGRAD_SCHEDULER_H

#include "autograd/plan.h"

/* Starts from the roots, whose gradients are in place, and stops at the first error. */
void ls__run_plan(ls__plan *plan);

#endif
