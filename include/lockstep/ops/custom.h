/* Ops of your own, with a derivative of your own. examples/custom_op.c defines one. */
#ifndef LOCKSTEP_OPS_CUSTOM_H
#define LOCKSTEP_OPS_CUSTOM_H

#include <lockstep/autograd.h>

LS_BEGIN_DECLS

/* One call of a custom op, as its two functions see it. */
typedef struct ls_op ls_op;

/* Both functions run in a scope of their own, and fail by calling ls_error_set. */
typedef struct ls_op_def {
    size_t size;
    const char *name; /* of at most 63 bytes, for errors and profiles */
    /* Sets every output. Recording is off. It must not write to an input that needs a gradient. */
    void (*forward)(ls_op *op, ls_tensor *const *inputs, ls_tensor **outputs);
    /* Sets the gradient of each input that needs one; NULL counts as zeros. It must not write to
     * `output_grads`, which may have any strides. A result is summed down to the input's shape if
     * it is a broadcast of that, and converted to its type. Any other is an error that names the
     * op. */
    void (*backward)(ls_op *op, ls_tensor *const *output_grads, ls_tensor **input_grads);
    /* Promises that `backward` uses only ops, on the gradients and on saved inputs and outputs, and
     * so can itself be differentiated. Otherwise a pass that creates a graph refuses this op. */
    bool higher_order;
    /* An output that got no gradient is given zeros. With false, it is given NULL. */
    bool zero_missing_grads;
    /* The call keeps its own copy of `state_size` bytes from `state`, or zeros if that is NULL. */
    const void *state;
    size_t state_size;
    /* If `forward` has run, called with that copy once nothing needs it. */
    void (*finalize_state)(void *state);
} ls_op_def;
#define ls_op_def_defaults                                                                         \
    .name = NULL, .forward = NULL, .backward = NULL, .higher_order = false,                        \
    .zero_missing_grads = true, .state = NULL, .state_size = 0, .finalize_state = NULL

/* Runs an op and records it. There are at most 65536 inputs, outputs and saved tensors each, and an
 * input may be NULL. The outputs are all NULL after a failure. */
ls_status ls_custom_op(const ls_op_def *def, size_t input_count, ls_tensor *const *inputs,
                       size_t output_count, ls_tensor **outputs);

/* The call's copy of the state. Passes on several threads share it. */
void *ls_op_state(ls_op *op);

/* In forward, whether an input may come to need a gradient. In backward, whether this pass does. */
bool ls_op_needs_grad(const ls_op *op, size_t input);

/* In forward: keeps a tensor, or NULL, for backward, under the next index from 0. Unlike one kept
 * in the state, it is freed once used, checked for writes, and subject to packing and
 * recomputation. */
ls_status ls_op_save(ls_op *op, ls_tensor *tensor);

/* In backward: a saved tensor, perhaps with other strides than it had. While recording, it refuses
 * a floating one that forward made and did not return, such as a cast of an input, since the graph
 * cannot know where that came from. For a true constant, turn recording off around the call. */
ls_tensor *ls_op_saved(ls_op *op, size_t index);

/* In forward: leaves an output outside the graph, as those that are not of a floating type are.
 * Its gradient is always NULL. */
ls_status ls_op_mark_constant(ls_op *op, size_t output);

LS_END_DECLS

#endif
