/* What code that runs inside a backward pass may ask of it. All of these are about the outermost
 * pass on this thread, and may be called only before its callbacks run. */
#ifndef LS_AUTOGRAD_PASS_H
#define LS_AUTOGRAD_PASS_H

#include "autograd/node.h"

const ls_backward_opts *ls__pass_opts(void);

/* A nested pass may still reach a node that this one does not. */
bool ls__pass_reaches(const ls__node *node);

/* Like ls_backward_defer, but ahead of those callbacks, and the lowest `order` first. Callbacks
 * that wait for other ranks need an order that is the same on all of them. */
ls_status ls__pass_defer(uint64_t order, void (*callback)(void *user), void *user);

#endif
