/* Reverse-mode differentiation.
 *
 * An op with an input that requires a gradient records a node. A backward pass runs each node once,
 * after all that depend on it, the newest ready node first, and adds what reaches the *leaves* to
 * their stored gradients. Threads may run passes at once over graphs that share only leaves. */
#ifndef LOCKSTEP_AUTOGRAD_H
#define LOCKSTEP_AUTOGRAD_H

#include <lockstep/tensor.h>

LS_BEGIN_DECLS

/* Makes a floating tensor a leaf, or freezes one. Returns the tensor. The result of a recorded op
 * cannot be changed; see ls_detach. */
ls_tensor *ls_set_requires_grad(ls_tensor *tensor, bool requires_grad);
bool ls_requires_grad(const ls_tensor *tensor);

/* The same elements, outside the graph. */
ls_tensor *ls_detach(ls_tensor *tensor);

/* A leaf's stored gradient. NULL, with no error, if it has none. Later passes add to it in place,
 * and under ls_ddp they reuse its memory even after it is cleared, so ls_clone one to keep it. */
ls_tensor *ls_tensor_grad(ls_tensor *leaf);
void ls_tensor_clear_grad(ls_tensor *leaf);

/* Turns recording on or off for this thread, and returns the previous setting. It starts on. */
bool ls_set_grad_enabled(bool enabled);

/* One more place for a pass to start from. `grad` is as in the options. */
typedef struct ls_root {
    ls_tensor *tensor;
    ls_tensor *grad;
} ls_root;

typedef struct ls_backward_opts {
    size_t size;
    /* The gradient of the root, of its shape and type. NULL means 1, for a root of one element. */
    ls_tensor *grad;
    /* Multiplies that gradient, as by a micro-batch's share of its batch. */
    double scale;
    /* Keep saved tensors for another pass. Otherwise each node frees its own once it has run. */
    bool retain_graph;
    /* For ls_ddp: how many samples or tokens the root is the mean of. It may be 0. */
    double count;
    /* For ls_ddp: false leaves this pass's gradients on this rank until a pass that says true. */
    bool reduce;
} ls_backward_opts;
#define ls_backward_opts_defaults                                                                  \
    .grad = NULL, .scale = 1, .retain_graph = false, .count = 1, .reduce = true

/* Runs a pass from `root`. It fails if a tensor that a node saved has since been written in place.
 * After a failure, gradients that were already added stay. A hook may start a pass of its own, up
 * to 64 deep. If an error is already pending, this rank's groups are told of it. */
ls_status ls_backward(ls_tensor *root, const ls_backward_opts *opts);

/* What ls_grad gives for an input that the roots do not depend on. */
typedef enum ls_unused { LS_UNUSED_FAILS, LS_UNUSED_IS_NULL, LS_UNUSED_IS_ZERO } ls_unused;

typedef struct ls_grad_opts {
    size_t size;
    ls_tensor *grad;
    const ls_root *more_roots;
    size_t more_root_count;
    bool retain_graph;
    /* Record the pass, so that its results can be differentiated. It retains the graph too. */
    bool create_graph;
    ls_unused unused;
} ls_grad_opts;
#define ls_grad_opts_defaults                                                                      \
    .grad = NULL, .more_roots = NULL, .more_root_count = 0, .retain_graph = false,                 \
    .create_graph = false, .unused = LS_UNUSED_FAILS

/* Fills `grads` with the gradient of `root` for each of `count` inputs, and changes no stored
 * gradient. They are all NULL after a failure. */
ls_status ls_grad(ls_tensor *root, size_t count, ls_tensor *const *inputs, ls_tensor **grads,
                  const ls_grad_opts *opts);

/* During a pass, queues `callback` for the end of the outermost one, after gradients are reduced.
 * Callbacks run in the order queued, also after a failure, which they see as the pending error. */
ls_status ls_backward_defer(void (*callback)(void *user), void *user);

/* ---- Hooks ----
 *
 * Hooks run in the order added, in a scope of their own and with recording off. One fails the pass
 * by calling ls_error_set. Adding returns an id, or 0 on failure. */

/* Sees a tensor's whole gradient for the pass. Returns one to use instead, or NULL to keep it. */
typedef ls_tensor *(*ls_grad_hook)(ls_tensor *grad, void *user);
uint64_t ls_tensor_add_hook(ls_tensor *tensor, ls_grad_hook hook, void *user);

/* Sees a leaf's stored gradient after a pass has added to it, and before ls_ddp reduces it. */
typedef void (*ls_accumulated_hook)(ls_tensor *grad, void *user);
uint64_t ls_tensor_add_accumulated_hook(ls_tensor *leaf, ls_accumulated_hook hook, void *user);

/* Returns whether the tensor had that hook. A hook may remove itself. */
bool ls_tensor_remove_hook(ls_tensor *tensor, uint64_t id);

LS_END_DECLS

#endif
