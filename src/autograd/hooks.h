/* The hooks that hang on a node. */
#ifndef LS_AUTOGRAD_HOOKS_H
#define LS_AUTOGRAD_HOOKS_H

#include "autograd/node.h"

typedef enum ls__hook_kind {
    LS__ON_GRAD,
    LS__ON_GROUP,
    LS__KEEPS_GRAD,
    LS__BEFORE_NODE,
    LS__ON_ACCUMULATED,
    LS__AFTER_NODE
} ls__hook_kind;

/* A node's hooks form a list, in the order added. */
typedef struct ls__hook {
    struct ls__hook *next;
    uint64_t serial; /* rises along the list */
    uint64_t id;     /* what the program knows it by; 0 if it is not the program's */
    ls__hook_kind kind;
    int output;
    union {
        ls_grad_hook on_grad;
        ls_accumulated_hook on_accumulated;
        ls_node_hook on_node;
        size_t member; /* of a group */
    };
    void *user;
    void *object; /* a reference: the group, or the leaf node that keeps the gradient */
} ls__hook;

/* Hangs a copy of `hook` on the node of `tensor`, which must require a gradient. */
bool ls__add_hook(const char *op, ls_tensor *tensor, ls__hook hook);

/* Has the leaf node `keeper` store the gradient of a result. */
bool ls__add_keeper(ls_tensor *tensor, ls__node *keeper);

/* Takes a tensor's keeper along from its `old` place to its present one. */
void ls__move_keeper(ls_tensor *tensor, ls__edge old);

void ls__hooks_free(ls__node *node);

/* In the calls below, each gradient is NULL or a reference of the caller's that a hook may replace.
 * They do nothing while an error is pending. */

/* The tensor hooks of one output, and then its group hooks. */
void ls__run_tensor_hooks(ls__node *node, int output, ls_tensor **grad);

void ls__run_keepers(ls__node *node, int output, ls_tensor *grad);
void ls__run_accumulated_hooks(ls__node *leaf, ls_tensor *grad);

/* The hooks before the node if `input_grads` is NULL, or else those after it. */
void ls__run_node_hooks(ls__node *node, ls_tensor **output_grads, ls_tensor **input_grads);

/* ---- Groups ---- */

/* A member's gradient has arrived, or is known not to come. */
void ls__group_hook_arrive(const ls__hook *hook, ls_tensor *grad);

/* A member's node is being freed, or the hook has been removed from it. */
void ls__group_hook_leave(const ls__hook *hook, bool is_removed);

#endif
