/* The graph. A node is one recorded op: edges to the nodes of its inputs, the tensors that its
 * derivative needs, and a description of its outputs. Nodes point only backwards, and never at
 * their own outputs' handles, so the graph has no cycles. */
#ifndef LS_AUTOGRAD_NODE_H
#define LS_AUTOGRAD_NODE_H

#include <lockstep/autograd.h>

#include "tensor/tensor.h"

typedef struct ls__node ls__node;

typedef struct ls__node_type {
    const char *name;
    /* Sets input_grads[i] where ls__needs_grad(node, i); one left NULL counts as zeros. It runs in
     * a scope of its own, and only if some output has a gradient; the others' are NULL. It never
     * writes to those. The engine sums a result down to the shape of an input that was broadcast,
     * and converts its type.
     *
     * ls__is_recording() is true in here exactly when the pass is itself to be differentiated. The
     * results must then come from recorded ops on the gradients and the saved tensors. */
    void (*backward)(ls__node *node, ls_tensor *const *output_grads, ls_tensor **input_grads);
    int saved_count;
    size_t state_size;
    /* The op writes values that its caller chose, so anomaly mode takes an infinity as meant. */
    bool places_values;
    void (*finalize_state)(void *state); /* may be NULL */
    /* If set, called when a pass that reaches the node starts, before any node runs or can fail. */
    void (*on_pass)(void *state);
} ls__node_type;

/* Leads to one output of a node. `node` is NULL for an input that needs no gradient. */
typedef struct ls__edge {
    ls__node *node;
    int output;
} ls__edge;

typedef struct ls__output {
    ls_dtype dtype;
    ls_shape shape;
} ls__output;

typedef struct ls__saved {
    ls_tensor *tensor;
    uint64_t version;
    ls__edge
        place; /* in the graph; a reference, unless it is an output of the node that saved it */
    bool was_freed;
} ls__saved;

struct ls__node {
    ls__object object;
    const ls__node_type *type;
    uint64_t sequence; /* newer nodes run first */
    int input_count;
    int output_count;
    struct ls__hook *hooks;
    atomic_bool has_had_hooks; /* spares most nodes the lock on that list */
    /* These four point into the node's own allocation. */
    void *state;
    ls__edge *inputs;
    ls__output *outputs;
    ls__saved *saved;
};

bool ls__is_recording(void);

/* A node with no edges or outputs yet, and zeroed state. It belongs to the innermost scope. */
ls__node *ls__node_new(const ls__node_type *type, int input_count, int output_count);

/* Connects an input, which may be NULL. */
void ls__node_set_input(ls__node *node, int index, const ls_tensor *input);

/* Makes a fresh handle an output of the node. */
void ls__node_set_output(ls__node *node, int index, ls_tensor *output);

/* While the node's derivative runs, this is also false for an input that the pass has no use for.
 * False if `node` is NULL. */
bool ls__needs_grad(const ls__node *node, int input);

/* Known only for an input that needs a gradient. */
ls_shape ls__input_shape(const ls__node *node, int input);

/* Keeps a tensor for backward, with its place in the graph: an input, one of the node's own
 * outputs, or a constant. Does nothing if `node` or `tensor` is NULL. */
void ls__save(ls__node *node, int slot, const ls_tensor *tensor);

/* Keeps `copy`, which has the shape, type and values of an input, in that input's place. This is
 * for the result of ls__packed, which would otherwise be a constant to a second derivative. */
void ls__save_input(ls__node *node, int slot, int input, const ls_tensor *copy);

/* What was saved, valid until the derivative returns. While recording, it is back in its place in
 * the graph. NULL if nothing was saved, or with an error if it has been freed or written since. */
ls_tensor *ls__saved_tensor(const ls__node *node, int slot);

/* The same two for all of a node's slots. */
void ls__save_all(ls__node *node, ls_tensor *const *tensors);
void ls__saved_tensors(const ls__node *node, ls_tensor **tensors);

void ls__node_free_saved(ls__node *node);

#endif
