/* The tensors that nodes keep for their derivatives. */
#ifndef LS_AUTOGRAD_SAVED_H
#define LS_AUTOGRAD_SAVED_H

#include "autograd/node.h"

/* ---- For ops ---- */

/* Keeps a tensor for backward, with its place in the graph: an input, one of the node's own
 * outputs, or a constant. Does nothing if `node` or `tensor` is NULL. */
void ls__save(ls__node *node, int slot, const ls_tensor *tensor);

/* Keeps `copy`, which has the shape, type and values of an input, in that input's place. This is
 * for the result of ls__packed, which would otherwise be a constant to a second derivative. */
void ls__save_input(ls__node *node, int slot, int input, const ls_tensor *copy);

/* What was saved, with the strides that it had or else contiguous, valid until the derivative
 * returns. While recording, it is back in its place in the graph. NULL if nothing was saved, or
 * with an error if it has been freed or written since. */
ls_tensor *ls__saved_tensor(const ls__node *node, int slot);

/* ls__save and ls__saved_tensor for all of a node's slots. */
void ls__save_all(ls__node *node, ls_tensor *const *tensors);
void ls__saved_tensors(const ls__node *node, ls_tensor **tensors);

/* ---- For those who keep tensors in another form ---- */

/* The first member of an object that stands in for a thread's saved tensors. */
typedef struct ls__saver {
    ls__object object;
    const struct ls__saver_type *type;
} ls__saver;

typedef struct ls__saver_type {
    /* `tensor` is a handle outside the graph. `owner` is the node that saves it, or NULL. */
    void *(*pack)(ls__saver *saver, ls_tensor *tensor, const ls__node *owner);
    /* Returns a tensor of the innermost scope. Called at most once each time the owner runs. */
    ls_tensor *(*unpack)(ls__saver *saver, void *packed);
    /* Called once for each result of `pack` that is not NULL. */
    void (*release)(ls__saver *saver, void *packed);
    /* If set, called when a pass is done with the owner, whether or not it unpacked. */
    void (*passed)(ls__saver *saver, void *packed);
} ls__saver_type;

typedef struct ls__saved {
    ls_tensor *tensor;         /* a handle outside the graph; NULL if it was packed */
    struct ls__parcel *parcel; /* what a saver made of it */
    uint64_t version;
    ls__edge place;
    bool holds_place; /* as a reference */
} ls__saved;

/* Fills an empty slot, through the thread's saver if it has one, but gives it no place. */
void ls__saved_fill(ls__saved *saved, const ls_tensor *tensor, const ls__node *owner);

/* A new handle on what a slot holds. `op` is who saved it. */
ls_tensor *ls__saved_open(const ls__saved *saved, const char *op);

/* Empties a slot that has no place. */
void ls__saved_clear(ls__saved *saved);

/* ---- For the engine ---- */

/* These bracket a run of the node. The first is false if its saved tensors have been freed, and the
 * second must then not be called. Passes on other threads keep them until they too are done. */
bool ls__saved_enter(ls__node *node);
void ls__saved_leave(ls__node *node, bool retains_graph);

void ls__free_saved(ls__node *node);

#endif
