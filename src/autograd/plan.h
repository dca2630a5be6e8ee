/* The plan of a pass: the nodes that its root reaches, and how many edges lead into each. It is
 * kept beside the graph, so that passes do not disturb one another, and knows nothing of order. */
#ifndef LS_AUTOGRAD_PLAN_H
#define LS_AUTOGRAD_PLAN_H

#include "autograd/node.h"

typedef struct ls__task {
    ls__node *node;
    int64_t awaited;   /* edges into the node that have not delivered yet */
    size_t first_grad; /* where its outputs' gradients are in the plan's `grads` */
} ls__task;

typedef struct ls__plan {
    ls__task *tasks; /* the root's is first */
    size_t task_count;
    size_t task_capacity;
    size_t *slots; /* a hash table from a node to 1 + the index of its task */
    size_t slot_count;
    ls_tensor **grads; /* the sums so far, each an owned reference or NULL */
    size_t grad_count;
    int most_inputs;
} ls__plan;

/* `plan` starts zeroed. Free it whether or not this succeeds. */
bool ls__plan_build(ls__plan *plan, ls__node *root);
void ls__plan_free(ls__plan *plan);

/* NULL if the pass does not reach the node. */
ls__task *ls__plan_find(const ls__plan *plan, const ls__node *node);

#endif
