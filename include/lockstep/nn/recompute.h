/* Activation checkpointing: less memory, for one more forward run.
 *
 * The graph is recorded as usual, but what its nodes would save is dropped. When a pass first needs
 * some of that, the function runs again on the same inputs, with the random state that it had. So
 * the gradients are the same bit for bit, and ls_grad, create_graph, hooks, nesting, dropout and
 * ls_ddp all work as they do without it. The pass fails if, since the first run, a tensor that one
 * of its ops reads has been written in place, or a module that it runs has changed its mode. */
#ifndef LOCKSTEP_NN_RECOMPUTE_H
#define LOCKSTEP_NN_RECOMPUTE_H

#include <lockstep/autograd.h>

LS_BEGIN_DECLS

struct ls_module;

/* Sets every output, in a scope of its own. It must do the same each time, and write to no input.
 */
typedef void (*ls_recompute_fn)(ls_tensor *const *inputs, ls_tensor **outputs, void *state);

typedef struct ls_recompute_opts {
    size_t size;
    /* What the function is given: a copy of `state_size` bytes from here or, if that is 0, this
     * very pointer, which must then last as long as the graph. */
    void *state;
    size_t state_size;
    /* A module, or any other object, to be retained for as long as the function may run. */
    void *holds;
    /* A second run always fails if it saves other shapes or types, or makes another number of
     * random draws. With this, and in anomaly mode, it fails if it saves other values too. */
    bool verify;
} ls_recompute_opts;
#define ls_recompute_opts_defaults .state = NULL, .state_size = 0, .holds = NULL, .verify = false

/* Runs `function`, keeping only its inputs for backward. There are at most 65536 inputs and outputs
 * each, and an input may be NULL. The outputs are all NULL after a failure. */
ls_status ls_recompute(ls_recompute_fn function, size_t input_count, ls_tensor *const *inputs,
                       size_t output_count, ls_tensor **outputs, const ls_recompute_opts *opts);

/* Makes ls_forward run this module through ls_recompute, or no longer. */
ls_status ls_module_set_recompute(struct ls_module *module, bool recompute);

LS_END_DECLS

#endif
