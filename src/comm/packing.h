/* Running the calls of a coalescing scope. */
#ifndef LS_COMM_PACKING_H
#define LS_COMM_PACKING_H

#include "comm/link.h"

/* Runs the items of a scope on which the ranks have agreed. */
ls__outcome ls__run_items(ls__link *link, const ls__comm_op *scope);

#endif
