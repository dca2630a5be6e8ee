/* An elementwise op of one tensor and perhaps one number, described as data. */
#ifndef LS_OPS_UNARY_H
#define LS_OPS_UNARY_H

#include "ops/common.h"

/* A map kernel by its place in the table, since the table is not known before the tensor is. */
#define LS__KERNEL(name) offsetof(ls__kernels, name)

static inline ls__map_kernel ls__kernel_at(const ls_tensor *x, size_t place) {
    return *(const ls__map_kernel *)((const char *)ls__kernels_for(x) + place);
}

/* What the derivative of y = f(x, scalar) is given. Of x and y, it gets the one that was kept. */
typedef struct ls__chain {
    ls_tensor *grad;
    ls_tensor *x;
    ls_tensor *y;
    double scalar;
} ls__chain;

typedef struct ls__unary {
    ls__node_type type; /* first, so that a node leads to the rest */
    size_t kernel;
    enum { LS__KEEPS_NOTHING, LS__KEEPS_X, LS__KEEPS_Y } keeps;
    ls_tensor *(*chain)(ls__chain at); /* the gradient of x, from ops */
    size_t fused_chain; /* if not 0, a kernel that gives the same from (what is kept, or else grad;
                           grad) */
    bool takes_integers;
} ls__unary;

/* The first two fields, for an op that has the name of its kernel. */
#define LS__UNARY(name)                                                                            \
    {#name, ls__unary_backward, .saved_count = 1, .state_size = sizeof(double)}, LS__KERNEL(name)

void ls__unary_backward(ls__node *node, ls_tensor *const *grads, ls_tensor **input_grads);

ls_tensor *ls__apply_unary(const ls__unary *unary, ls_tensor *x, double scalar);

#endif
