/* Leaves. A leaf's node ends the graph and holds its stored gradient. The tensor points to the node
 * and not the other way round, so the two form no cycle. */
#ifndef LS_AUTOGRAD_LEAF_H
#define LS_AUTOGRAD_LEAF_H

#include <pthread.h>

#include "autograd/node.h"

/* How a reducer follows a leaf. */
typedef struct ls__leaf_observer {
    /* Called when a pass that reaches the leaf starts. */
    void (*on_pass)(void *context);
    /* Called with each arriving gradient. Returns true to take it, so that it is not stored. */
    bool (*intercept)(void *context, ls_tensor *grad);
    /* Called once a gradient has been stored and the hooks have seen it. */
    void (*stored)(void *context);
    void *context;
} ls__leaf_observer;

typedef struct ls__leaf {
    pthread_mutex_t lock; /* guards `grad` */
    ls_tensor *grad;      /* contiguous; NULL until one arrives */
    ls_tensor *home;      /* if set, a first gradient is copied here and not adopted */
    ls__leaf_observer observer;
    bool frozen;
} ls__leaf;

/* NULL if the tensor is not a leaf. */
ls__leaf *ls__leaf_of(const ls_tensor *tensor);

/* Replaces the stored gradient. `grad` may be NULL. */
void ls__leaf_set_grad(ls__leaf *leaf, ls_tensor *grad);

#endif
