#include "autograd/place.h"

#include "autograd/hooks.h"
#include "autograd/leaf.h"
#include "autograd/window.h"
#include "tensor/compute.h"

static uint64_t rewrites_of(const ls_tensor *tensor) {
    return atomic_load_explicit(&tensor->storage->rewrites, memory_order_relaxed);
}

static bool is_stale(const ls_tensor *tensor) {
    return atomic_load_explicit(&tensor->rewrites_seen, memory_order_acquire) !=
           rewrites_of(tensor);
}

static void mark_current(ls_tensor *tensor) {
    atomic_store_explicit(&tensor->rewrites_seen, rewrites_of(tensor), memory_order_release);
}

/* Where the handle says that it is, stale or not. */
static ls__edge stated_place(const ls_tensor *tensor) {
    bool is_live = tensor->node != NULL && !ls__is_frozen(tensor->node);
    return is_live ? (ls__edge){tensor->node, tensor->output} : (ls__edge){0};
}

bool ls_requires_grad(const ls_tensor *tensor) {
    if (tensor == NULL) {
        return false;
    }
    return stated_place(tensor->base != NULL && is_stale(tensor) ? tensor->base : tensor).node !=
           NULL;
}

ls_tensor *ls_detach(ls_tensor *tensor) {
    return ls__require("detach", "the tensor", tensor) && ls__require_dense("detach", tensor)
               ? ls__view(tensor, tensor->layout)
               : NULL;
}

void ls__place_taking(ls_tensor *tensor, ls__edge place) {
    tensor->node = place.node;
    tensor->output = place.output;
    mark_current(tensor);
}

void ls__place_at(ls_tensor *tensor, ls__edge place) {
    ls__retain(place.node);
    ls__place_taking(tensor, place);
}

/* With recording off no base is kept, so that a view of a temporary is all that holds its storage.
 */
void ls__note_view(ls_tensor *view, ls_tensor *viewed) {
    if (!ls__is_recording() || view->is_stray_view || viewed->is_stray_view ||
        viewed->dtype != view->dtype) {
        view->is_stray_view = true;
        view->hides_history = ls__has_history(viewed);
    } else {
        view->base = ls__retain(viewed->base != NULL ? viewed->base : viewed);
    }
    mark_current(view);
}

/* Gives a stale tensor its new place, unless another thread has just done so. */
static void move_to(ls_tensor *tensor, ls__node *node) {
    ls__lock(tensor);
    bool is_first = is_stale(tensor);
    ls__edge old = {tensor->node, tensor->output};
    if (is_first) {
        ls__place_at(tensor, (ls__edge){node, 0});
    }
    ls__unlock(tensor);
    if (is_first && tensor->keeper != NULL) {
        ls__move_keeper(tensor, old);
    }
    ls__release(is_first ? old.node : NULL);
}

/* A leaf's history is only itself, which no write can falsify. */
static bool has_true_history(const char *op, const ls_tensor *base) {
    if (base->node != NULL && is_stale(base) && ls__leaf_of(base) == NULL) {
        ls_error_set(LS_ERR_STATE,
                     "%s: the result of %s has been overwritten through a tensor that is not a "
                     "recorded view of it, so its gradient is unknown; write to an ls_clone",
                     op, base->node->type->name);
        return false;
    }
    return true;
}

/* Rare, and kept out of line so that the usual case saves no registers. */
__attribute__((noinline)) static ls__edge renewed_place(const char *op, ls_tensor *tensor) {
    const ls_tensor *base = tensor->base != NULL ? tensor->base : tensor;
    if (!has_true_history(op, base)) {
        return (ls__edge){0};
    }
    if (base == tensor || stated_place(base).node == NULL) {
        return stated_place(base);
    }
    ls_scope scope = ls_scope_begin();
    ls__node *node = ls__view_node(stated_place(base), base, tensor);
    if (node != NULL) {
        move_to(tensor, node);
    }
    ls_scope_end(scope);
    return node == NULL ? (ls__edge){0} : stated_place(tensor);
}

ls__edge ls__place_of(const char *op, const ls_tensor *tensor) {
    if (tensor == NULL) {
        return (ls__edge){0};
    }
    /* A view's node is only a cache of what its base implies. */
    return is_stale(tensor) ? renewed_place(op, (ls_tensor *)tensor) : stated_place(tensor);
}

bool ls__has_history(const ls_tensor *target) {
    if (target->is_stray_view && (target->hides_history || is_stale(target))) {
        return true;
    }
    return ls_requires_grad(target) || ls_requires_grad(target->base);
}

bool ls__can_rewrite(const char *op, const ls_tensor *target) {
    const ls_tensor *base = target->base != NULL ? target->base : target;
    if (ls__leaf_of(base) != NULL) {
        ls_error_set(LS_ERR_STATE,
                     "%s: the target is a leaf%s, which cannot take on a history; turn recording "
                     "off, or write to an ls_clone",
                     op, base == target ? "" : "'s view");
    } else if (target->is_stray_view) {
        ls_error_set(LS_ERR_STATE,
                     "%s: the target is a view that was made with recording off or by a custom "
                     "op, so the write cannot be traced to the tensor that it views",
                     op);
    } else if (ls__may_repeat_elements(&base->layout)) {
        ls_error_set(LS_ERR_UNSUPPORTED,
                     "%s: the target is a view of a tensor in which several positions may share "
                     "one element",
                     op);
    }
    return ls_ok() && has_true_history(op, base);
}

void ls__rewrite(const char *op, ls_tensor *target, ls_tensor *value) {
    ls_tensor *base = target->base != NULL ? target->base : target;
    ls_scope scope = ls_scope_begin();
    ls__node *node = ls_ok() ? ls__write_node(op, base, target, value) : NULL;
    if (ls__copy(target, value) != NULL) {
        ls__mark_written(target);
        atomic_fetch_add(&target->storage->rewrites, 1);
        move_to(base, node);
    }
    ls_scope_end(scope);
}
