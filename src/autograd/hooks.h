/* Running the hooks that hang on a node. */
#ifndef LS_AUTOGRAD_HOOKS_H
#define LS_AUTOGRAD_HOOKS_H

#include "autograd/node.h"

/* `*grad` is a reference that the caller owns, and that a hook may replace. */
void ls__run_grad_hooks(ls__node *node, int output, ls_tensor **grad);

void ls__run_accumulated_hooks(ls__node *leaf, ls_tensor *grad);

void ls__hooks_free(ls__node *node);

#endif
