/* Nodes that relate a view to its base by their layouts alone, whatever ops made the view. */
#ifndef LS_AUTOGRAD_WINDOW_H
#define LS_AUTOGRAD_WINDOW_H

#include "autograd/node.h"

/* Both return a node of the innermost scope, with one output that no handle has been given yet. */

/* For `view`, as part of `base`, which is at `place`. */
ls__node *ls__view_node(ls__edge place, const ls_tensor *base, const ls_tensor *view);

/* For `base`, once `value` has been written over `view`. `op` is a string constant. */
ls__node *ls__write_node(const char *op, const ls_tensor *base, const ls_tensor *view,
                         const ls_tensor *value);

#endif
