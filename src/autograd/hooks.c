#include "autograd/hooks.h"

#include <pthread.h>
#include <stdlib.h>

#include "autograd/leaf.h"
#include "base/alloc.h"

/* A node's hooks form a list in the order of their ids. Each has one of the two functions. */
typedef struct ls__hook {
    struct ls__hook *next;
    uint64_t id;
    int output;
    ls_grad_hook on_grad;
    ls_accumulated_hook on_accumulated;
    void *user;
} hook;

/* Guards every list. It is never held while a hook runs, so hooks may add and remove hooks. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint64_t last_id;

static uint64_t add(ls_tensor *tensor, hook wanted) {
    if (!ls__require("add_hook", "the tensor", tensor)) {
        return 0;
    }
    if (wanted.on_grad == NULL && wanted.on_accumulated == NULL) {
        ls_error_set(LS_ERR_ARGUMENT, "add_hook: the hook is NULL");
    } else if (!ls_requires_grad(tensor)) {
        ls_error_set(LS_ERR_STATE, "add_hook: the tensor does not require a gradient");
    } else if (wanted.on_accumulated != NULL && ls__leaf_of(tensor) == NULL) {
        ls_error_set(LS_ERR_STATE, "add_hook: only a leaf stores its gradient");
    }
    hook *added = ls_ok() ? ls__alloc(1, sizeof *added) : NULL;
    if (added == NULL) {
        return 0;
    }
    pthread_mutex_lock(&lock);
    wanted.id = ++last_id;
    wanted.output = tensor->output;
    *added = wanted;
    hook **link = &tensor->node->hooks;
    while (*link != NULL) {
        link = &(*link)->next;
    }
    *link = added;
    atomic_store(&tensor->node->has_had_hooks, true);
    pthread_mutex_unlock(&lock);
    return wanted.id;
}

uint64_t ls_tensor_add_hook(ls_tensor *tensor, ls_grad_hook on_grad, void *user) {
    return add(tensor, (hook){.on_grad = on_grad, .user = user});
}

uint64_t ls_tensor_add_accumulated_hook(ls_tensor *leaf, ls_accumulated_hook on_accumulated,
                                        void *user) {
    return add(leaf, (hook){.on_accumulated = on_accumulated, .user = user});
}

bool ls_tensor_remove_hook(ls_tensor *tensor, uint64_t id) {
    if (tensor == NULL || tensor->node == NULL) {
        return false;
    }
    pthread_mutex_lock(&lock);
    hook **link = &tensor->node->hooks;
    while (*link != NULL && (*link)->id != id) {
        link = &(*link)->next;
    }
    hook *found = *link;
    bool was_there = found != NULL;
    if (was_there) {
        *link = found->next;
    }
    pthread_mutex_unlock(&lock);
    free(found);
    return was_there;
}

/* Replaces `current` with a copy of the hook that follows it. False at the end or on an error. */
static bool advance(ls__node *node, hook *current) {
    if (!atomic_load(&node->has_had_hooks) || !ls_ok()) {
        return false;
    }
    pthread_mutex_lock(&lock);
    const hook *next = node->hooks;
    while (next != NULL && next->id <= current->id) {
        next = next->next;
    }
    if (next != NULL) {
        *current = *next;
    }
    pthread_mutex_unlock(&lock);
    return next != NULL;
}

static void replace(ls_tensor **grad, ls_tensor *replacement) {
    if (replacement->dtype != (*grad)->dtype ||
        !ls__shape_equal(&replacement->layout.shape, &(*grad)->layout.shape)) {
        ls_error_set(LS_ERR_ARGUMENT, "backward: a hook returned %s for a gradient of %s",
                     ls__tensor_phrase(replacement).text, ls__tensor_phrase(*grad).text);
        return;
    }
    ls_retain(replacement);
    ls_release(*grad);
    *grad = replacement;
}

void ls__run_grad_hooks(ls__node *node, int output, ls_tensor **grad) {
    for (hook current = {0}; advance(node, &current);) {
        if (current.on_grad != NULL && current.output == output) {
            ls_scope scope = ls_scope_begin();
            ls_tensor *replacement = current.on_grad(*grad, current.user);
            if (replacement != NULL) {
                replace(grad, replacement);
            }
            ls_scope_end(scope);
        }
    }
}

void ls__run_accumulated_hooks(ls__node *leaf, ls_tensor *grad) {
    for (hook current = {0}; advance(leaf, &current);) {
        if (current.on_accumulated != NULL) {
            ls_scope scope = ls_scope_begin();
            current.on_accumulated(grad, current.user);
            ls_scope_end(scope);
        }
    }
}

void ls__hooks_free(ls__node *node) {
    while (node->hooks != NULL) {
        hook *first = node->hooks;
        node->hooks = first->next;
        free(first);
    }
}
