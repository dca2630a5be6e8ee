#include "autograd/leaf.h"

#include "autograd/hooks.h"
#include "tensor/compute.h"

/* Returns the stored gradient, held by the scope. */
static ls_tensor *store(ls__leaf *leaf, ls_tensor *grad) {
    pthread_mutex_lock(&leaf->lock);
    if (leaf->grad != NULL) {
        ls__add_into(leaf->grad, grad);
    } else if (leaf->home != NULL) {
        leaf->grad = ls_retain(ls__copy(leaf->home, grad));
    } else if (ls__is_exclusive(grad)) {
        leaf->grad = ls_retain(grad);
    } else {
        leaf->grad = ls_retain(ls__copy(ls__empty_like(grad), grad));
    }
    ls_tensor *stored = ls__scope_hold(leaf->grad);
    pthread_mutex_unlock(&leaf->lock);
    return stored;
}

static void accumulate(ls__node *node, ls_tensor *const *output_grads, ls_tensor **input_grads) {
    (void)input_grads;
    ls__leaf *leaf = node->state;
    const ls__leaf_observer *observer = &leaf->observer;
    bool is_observed = observer->context != NULL;
    if (leaf->frozen || (is_observed && observer->intercept(observer->context, output_grads[0]))) {
        return;
    }
    ls_tensor *stored = store(leaf, output_grads[0]);
    if (stored == NULL) {
        return;
    }
    ls__mark_written(stored);
    ls__run_accumulated_hooks(node, stored);
    if (is_observed && ls_ok()) {
        observer->stored(observer->context);
    }
}

static void tell_observer_of_pass(void *state) {
    const ls__leaf_observer *observer = &((ls__leaf *)state)->observer;
    if (observer->context != NULL) {
        observer->on_pass(observer->context);
    }
}

static void finalize_leaf(void *state) {
    ls__leaf *leaf = state;
    ls_release(leaf->grad);
    ls_release(leaf->home);
    pthread_mutex_destroy(&leaf->lock);
}

static const ls__node_type leaf_type = {"a leaf", accumulate, .state_size = sizeof(ls__leaf),
                                        .finalize_state = finalize_leaf,
                                        .on_pass = tell_observer_of_pass};

ls__leaf *ls__leaf_of(const ls_tensor *tensor) {
    bool is_leaf = tensor != NULL && tensor->node != NULL && tensor->node->type == &leaf_type;
    return is_leaf ? tensor->node->state : NULL;
}

static void make_leaf(ls_tensor *tensor) {
    ls_scope scope = ls_scope_begin();
    ls__node *node = ls__node_new(&leaf_type, 0, 1);
    if (node != NULL) {
        pthread_mutex_init(&((ls__leaf *)node->state)->lock, NULL);
        /* A leaf runs as soon as it is ready, so that its gradient can be sent on its way. */
        node->sequence = UINT64_MAX;
        ls__node_set_output(node, 0, tensor);
    }
    ls_scope_end(scope);
}

ls_tensor *ls_set_requires_grad(ls_tensor *tensor, bool requires_grad) {
    if (!ls__require("set_requires_grad", "the tensor", tensor)) {
        return NULL;
    }
    ls__leaf *leaf = ls__leaf_of(tensor);
    if (leaf != NULL) {
        leaf->frozen = !requires_grad;
    } else if (tensor->node != NULL) {
        ls_error_set(LS_ERR_STATE,
                     "set_requires_grad: the tensor is the result of %s; ls_detach it first",
                     tensor->node->type->name);
    } else if (requires_grad && !ls__dtype_is_float(tensor->dtype)) {
        ls_error_set(LS_ERR_ARGUMENT, "set_requires_grad: %s is not of a floating type",
                     ls__tensor_phrase(tensor).text);
    } else if (requires_grad) {
        make_leaf(tensor);
    }
    return ls_ok() ? tensor : NULL;
}

bool ls_requires_grad(const ls_tensor *tensor) {
    const ls__leaf *leaf = ls__leaf_of(tensor);
    return leaf != NULL ? !leaf->frozen : tensor != NULL && tensor->node != NULL;
}

ls_tensor *ls_tensor_grad(ls_tensor *tensor) {
    ls__leaf *leaf = ls__require("tensor_grad", "the tensor", tensor) ? ls__leaf_of(tensor) : NULL;
    if (leaf == NULL) {
        return NULL;
    }
    pthread_mutex_lock(&leaf->lock);
    ls_tensor *grad = ls__scope_hold(leaf->grad);
    pthread_mutex_unlock(&leaf->lock);
    return grad;
}

void ls__leaf_set_grad(ls__leaf *leaf, ls_tensor *grad) {
    pthread_mutex_lock(&leaf->lock);
    ls_tensor *previous = leaf->grad;
    leaf->grad = ls_retain(grad);
    pthread_mutex_unlock(&leaf->lock);
    ls_release(previous);
}

void ls_tensor_clear_grad(ls_tensor *tensor) {
    ls__leaf *leaf = ls__leaf_of(tensor);
    if (leaf != NULL) {
        ls__leaf_set_grad(leaf, NULL);
    }
}
