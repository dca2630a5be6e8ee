/* The life of a backward pass: its root's gradient, nesting, and the callbacks at its end. */
#include "autograd/pass.h"

#include <math.h>
#include <stdlib.h>

#include "autograd/scheduler.h"
#include "base/alloc.h"
#include "base/options.h"
#include "comm/failure.h"
#include "tensor/compute.h"

enum { MAX_DEPTH = 64 };

typedef struct deferred {
    struct deferred *next;
    uint64_t order;
    void (*callback)(void *user);
    void *user;
} deferred;

typedef struct pass {
    ls_backward_opts opts;
    ls__plan plan;
    deferred *callbacks;
    bool is_ending; /* its nodes have run, so a pass that starts now is not nested in it */
} pass;

static _Thread_local pass *outermost;
static _Thread_local int depth;

const ls_backward_opts *ls__pass_opts(void) {
    return &outermost->opts;
}

bool ls__pass_reaches(const ls__node *node) {
    return ls__plan_find(&outermost->plan, node) != NULL;
}

ls_status ls__pass_defer(uint64_t order, void (*callback)(void *user), void *user) {
    deferred *added = ls_ok() ? ls__alloc(1, sizeof *added) : NULL;
    if (added == NULL) {
        return ls_error_code();
    }
    deferred **link = &outermost->callbacks;
    while (*link != NULL && (*link)->order <= order) {
        link = &(*link)->next;
    }
    *added = (deferred){*link, order, callback, user};
    *link = added;
    return LS_OK;
}

ls_status ls_backward_defer(void (*callback)(void *user), void *user) {
    if (callback == NULL) {
        return ls_error_set(LS_ERR_ARGUMENT, "backward_defer: the callback is NULL");
    }
    if (outermost == NULL) {
        return ls_error_set(LS_ERR_STATE, "backward_defer: no pass is running on this thread");
    }
    return ls__pass_defer(UINT64_MAX, callback, user);
}

static void run_callbacks(pass *ended) {
    ended->is_ending = true;
    while (ended->callbacks != NULL) {
        deferred *first = ended->callbacks;
        ended->callbacks = first->next;
        ls_scope scope = ls_scope_begin();
        first->callback(first->user);
        ls_scope_end(scope);
        free(first);
    }
}

static bool can_start(const ls_tensor *root, const ls_backward_opts *opts) {
    const ls_tensor *grad = opts->grad;
    if (!ls_requires_grad(root)) {
        ls_error_set(LS_ERR_STATE, "backward: the root does not require a gradient; no leaf went "
                                   "into it, or recording was off");
    } else if (grad == NULL && ls_tensor_numel(root) != 1) {
        ls_error_set(LS_ERR_ARGUMENT, "backward: a root of %s needs a gradient to start from",
                     ls__tensor_phrase(root).text);
    } else if (grad != NULL && (grad->dtype != root->dtype ||
                                !ls__shape_equal(&grad->layout.shape, &root->layout.shape))) {
        ls_error_set(LS_ERR_ARGUMENT, "backward: the root is %s, but its gradient is %s",
                     ls__tensor_phrase(root).text, ls__tensor_phrase(grad).text);
    } else if (!isfinite(opts->scale)) {
        ls_error_set(LS_ERR_ARGUMENT, "backward: scale must be finite, not %g", opts->scale);
    } else if (depth == MAX_DEPTH) {
        ls_error_set(LS_ERR_STATE, "backward: passes nest at most %d deep", MAX_DEPTH);
    }
    return ls__option_in_range("backward", "count", opts->count, 0, 0x1p53) && ls_ok();
}

/* Always a new tensor, so that no hook or sum can change the caller's. */
static ls_tensor *retained_root_grad(const ls_tensor *root, const ls_backward_opts *opts) {
    ls_scope scope = ls_scope_begin();
    const ls__kernels *kernels = ls__kernels_for(root);
    ls__map_kernel kernel = opts->grad == NULL ? kernels->fill : kernels->scale;
    ls_tensor *grad =
        ls_retain(ls__map(kernel, ls__empty_like(root), opts->grad, NULL, opts->scale));
    ls_scope_end(scope);
    return grad;
}

static void announce(const ls__plan *plan) {
    for (size_t i = 0; i < plan->task_count; i++) {
        const ls__node *node = plan->tasks[i].node;
        if (node->type->on_pass != NULL) {
            node->type->on_pass(node->state);
        }
    }
}

static void run_pass(pass *current, const ls_tensor *root) {
    pass *enclosing = outermost;
    if (enclosing == NULL || enclosing->is_ending) {
        outermost = current;
    }
    depth++;
    bool was_recording = ls_set_grad_enabled(false);
    ls__node *graph = ls_retain(root->node);
    if (ls__plan_build(&current->plan, graph)) {
        announce(&current->plan);
        current->plan.grads[root->output] = retained_root_grad(root, &current->opts);
        ls__run_plan(&current->plan, current->opts.retain_graph);
    }
    run_callbacks(current);
    ls__plan_free(&current->plan);
    ls_release(graph);
    ls_set_grad_enabled(was_recording);
    depth--;
    outermost = enclosing;
}

ls_status ls_backward(ls_tensor *root, const ls_backward_opts *opts) {
    /* The peers are about to wait for this rank's gradients. */
    ls__groups_tell_failure();
    pass current = {.opts = LS_DEFAULTS(ls_backward_opts)};
    if (ls__options_read("backward", &current.opts, opts) &&
        ls__require("backward", "the root", root) && can_start(root, &current.opts)) {
        run_pass(&current, root);
    }
    return ls_error_code();
}
