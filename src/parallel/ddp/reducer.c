/* One reducing pass, as every rank sees it:
 *
 *   1. The buckets, in index order, each started once all its gradients are in or known not to
 *      come. Each is a mean weighted by the ranks' counts, which travel with the call's
 * fingerprint.
 *   2. One small exchange, of which parameters any rank used and which any rank got late.
 *   3. The late gradients: those that a nested pass brought after their bucket had left.
 *
 * That sequence never depends on what a rank's own graph was, so no use of the parameters can make
 * the ranks disagree. Every call is labelled with the step, so they cannot drift apart unnoticed.
 */
#include "parallel/ddp/reducer.h"

#include <inttypes.h>
#include <stdlib.h>

#include "autograd/leaf.h"
#include "autograd/pass.h"
#include "base/alloc.h"
#include "ops/op.h"
#include "parallel/ddp/buckets.h"
#include "tensor/sparse.h"

/* A parameter's part in the current pass. */
typedef struct follower {
    ls__grad_reducer *reducer;
    size_t bucket;
    bool is_awaited;
    ls_tensor *late_grad;
} follower;

/* A bucket's part in it. */
typedef struct shipment {
    size_t awaited; /* parameters */
    ls_work *work;
} shipment;

typedef enum phase { IDLE, ACCUMULATING, REDUCING } phase;

struct ls__grad_reducer {
    ls__object object;
    ls_group *group;
    uint64_t serial; /* reducers are made in the same order on all ranks, and finish in it */
    ls__bucket_layout layout;
    follower *followers;
    shipment *shipments;
    uint8_t *usage; /* [2 * parameters + 1], for the exchange */

    phase phase;
    size_t started;      /* buckets */
    double count;        /* of the passes since the last reduction */
    bool left_gradients; /* whether the last pass did, without reducing them */
    int64_t step;        /* recorded forward calls, but for those that fed an accumulating pass */
};

static ls__leaf *leaf_at(const ls__grad_reducer *reducer, size_t index) {
    return ls__leaf_of(reducer->layout.parameters[index]);
}

static bool has_any_gradient(const ls__grad_reducer *reducer) {
    for (size_t i = 0; i < reducer->layout.parameter_count; i++) {
        if (leaf_at(reducer, i)->grad != NULL) {
            return true;
        }
    }
    return false;
}

/* Blocks if `work` is NULL. */
static void average(const ls__grad_reducer *reducer, ls_tensor *tensor, const char *what,
                    size_t index, ls_work **work) {
    char label[64];
    snprintf(label, sizeof label, "step %" PRId64 ", %s %zu", reducer->step, what, index);
    ls_all_reduce(reducer->group,
                  ls_buffer_of(ls__data(tensor), tensor->dtype, ls_tensor_numel(tensor)), LS_MEAN,
                  LS_OPTS(ls_call_opts, .label = label, .weight = reducer->count, .work = work));
}

static void start_bucket(ls__grad_reducer *reducer, size_t index) {
    const ls__bucket *bucket = &reducer->layout.buckets[index];
    for (size_t i = bucket->first; i < bucket->end; i++) {
        if (leaf_at(reducer, i)->grad == NULL) {
            ls__fill(reducer->layout.homes[i], 0);
        }
    }
    ls__mark_written(bucket->flat);
    average(reducer, bucket->flat, "bucket", index, &reducer->shipments[index].work);
}

static void start_complete_buckets(ls__grad_reducer *reducer) {
    while (ls_ok() && reducer->started < reducer->layout.bucket_count &&
           reducer->shipments[reducer->started].awaited == 0) {
        start_bucket(reducer, reducer->started++);
    }
}

/* ---- The end of a pass ---- */

/* The exchange takes the largest of these. Use on a rank with no samples counts only if no rank has
 * any, since one process would not have taken that rank's path through the model. */
enum { UNUSED, USED_WITHOUT_SAMPLES, USED };

static void exchange_usage(ls__grad_reducer *reducer) {
    size_t count = reducer->layout.parameter_count;
    uint8_t level = reducer->count > 0 ? USED : USED_WITHOUT_SAMPLES;
    for (size_t i = 0; i < count; i++) {
        bool is_late = reducer->followers[i].late_grad != NULL;
        reducer->usage[i] = is_late || leaf_at(reducer, i)->grad != NULL ? level : UNUSED;
        reducer->usage[count + i] = is_late;
    }
    reducer->usage[2 * count] = level;
    char label[64];
    snprintf(label, sizeof label, "step %" PRId64 ", used parameters", reducer->step);
    ls_all_reduce(reducer->group, ls_buffer_of(reducer->usage, LS_UINT8, (int64_t)(2 * count + 1)),
                  LS_MAX, LS_OPTS(ls_call_opts, .label = label));
}

static void publish_gradients(ls__grad_reducer *reducer) {
    size_t count = reducer->layout.parameter_count;
    for (size_t i = 0; i < count && ls_ok(); i++) {
        ls_tensor *home = reducer->layout.homes[i];
        if (reducer->usage[count + i]) {
            ls_tensor *late = reducer->followers[i].late_grad;
            late = late != NULL ? late : ls__fill(ls__empty_like(home), 0);
            if (late != NULL) {
                average(reducer, late, "late gradient", i, NULL);
                ls__add_into(home, late);
            }
        }
        bool is_used = reducer->usage[i] == reducer->usage[2 * count];
        ls__leaf_set_grad(leaf_at(reducer, i), is_used ? home : NULL);
    }
}

static void tell_failure(const ls__grad_reducer *reducer) {
    if (!ls_ok()) {
        ls_group_abort(reducer->group, ls_error_message());
    }
}

static void finish_reduction(ls__grad_reducer *reducer) {
    for (size_t b = 0; b < reducer->layout.bucket_count; b++) {
        reducer->shipments[b].awaited = 0;
    }
    start_complete_buckets(reducer);
    /* Before waiting, so that after a failure neither the peers nor our own calls wait in vain. */
    tell_failure(reducer);
    for (size_t b = 0; b < reducer->started; b++) {
        shipment *sent = &reducer->shipments[b];
        if (sent->work != NULL) {
            ls_work_wait(sent->work);
            ls_work_destroy(sent->work);
            sent->work = NULL;
        }
    }
    /* A bucket's error is every rank's, so nobody is waiting to be told of it. */
    if (ls_ok()) {
        exchange_usage(reducer);
        publish_gradients(reducer);
        tell_failure(reducer);
    }
    for (size_t i = 0; i < reducer->layout.parameter_count; i++) {
        ls_release(reducer->followers[i].late_grad);
        reducer->followers[i].late_grad = NULL;
    }
}

static void end_pass(void *user) {
    ls__grad_reducer *reducer = user;
    if (reducer->phase == REDUCING) {
        finish_reduction(reducer);
        reducer->count = 0;
    } else {
        tell_failure(reducer);
    }
    reducer->left_gradients = reducer->phase == ACCUMULATING && has_any_gradient(reducer);
    reducer->phase = IDLE;
    ls_release(reducer);
}

/* ---- During a pass ---- */

static void await_reachable_parameters(ls__grad_reducer *reducer) {
    reducer->started = 0;
    for (size_t i = 0; i < reducer->layout.parameter_count; i++) {
        const ls_tensor *parameter = reducer->layout.parameters[i];
        follower *followed = &reducer->followers[i];
        followed->is_awaited = ls_requires_grad(parameter) && ls__pass_reaches(parameter->node);
        reducer->shipments[followed->bucket].awaited += followed->is_awaited;
    }
}

static void join_pass(ls__grad_reducer *reducer) {
    if (reducer->phase != IDLE) {
        return;
    }
    if (ls__pass_defer(reducer->serial, end_pass, reducer) != LS_OK) {
        tell_failure(reducer);
        return;
    }
    ls_retain(reducer);
    if (reducer->left_gradients && !has_any_gradient(reducer)) {
        /* The program has cleared what it was accumulating. */
        reducer->count = 0;
    }
    reducer->count += ls__pass_opts()->count;
    reducer->phase = ls__pass_opts()->reduce ? REDUCING : ACCUMULATING;
    if (reducer->phase == REDUCING) {
        await_reachable_parameters(reducer);
    }
}

static void pass_reaches_parameter(void *context) {
    join_pass(((follower *)context)->reducer);
}

static bool intercept_gradient(void *context, ls_tensor *grad) {
    follower *followed = context;
    ls__grad_reducer *reducer = followed->reducer;
    if (ls__is_recording()) {
        ls_error_set(LS_ERR_UNSUPPORTED,
                     "backward: a gradient that ls_ddp reduces cannot keep a graph; use ls_grad "
                     "with create_graph, and then ls_backward without");
        return true;
    }
    if (reducer->phase != REDUCING || followed->bucket >= reducer->started) {
        return false;
    }
    if (followed->late_grad == NULL) {
        followed->late_grad = ls_retain(ls__fill(ls__empty_like(grad), 0));
    }
    ls__accumulate(followed->late_grad, grad);
    return true;
}

static void note_stored_gradient(void *context) {
    follower *followed = context;
    ls__grad_reducer *reducer = followed->reducer;
    if (reducer->phase == REDUCING) {
        reducer->shipments[followed->bucket].awaited -= followed->is_awaited;
        followed->is_awaited = false;
        start_complete_buckets(reducer);
    }
}

/* The state of the node on a forward call's output. */
typedef struct watch {
    ls__grad_reducer *reducer;
    bool has_been_reached;
} watch;

static void pass_reaches_output(void *state) {
    watch *watched = state;
    ls__grad_reducer *reducer = watched->reducer;
    join_pass(reducer);
    /* Ranks may differ in their number of micro-batches, so those are not steps. */
    if (reducer->phase == ACCUMULATING && !watched->has_been_reached) {
        reducer->step--;
    }
    watched->has_been_reached = true;
}

static void finalize_watch(void *state) {
    ls_release(((watch *)state)->reducer);
}

ls_tensor *ls__grad_reducer_watch(ls__grad_reducer *reducer, ls_tensor *output) {
    static const ls__node_type type = {"ddp", ls__pass_gradient_on, .state_size = sizeof(watch),
                                       .finalize_state = finalize_watch,
                                       .on_pass = pass_reaches_output};
    /* A recomputed call is no new step, and no pass goes through its nodes. */
    reducer->step += !ls_is_recomputing();
    if (output == NULL || !ls__dtype_is_float(output->dtype)) {
        return output;
    }
    ls_tensor *watched = ls_detach(output);
    ls__node *node = ls__node_new(&type, 1, 1);
    if (node != NULL) {
        ((watch *)node->state)->reducer = ls_retain(reducer);
        ls__node_set_input(node, 0, output);
        ls__node_set_output(node, 0, watched);
    }
    return watched;
}

/* ---- Making and freeing ---- */

static void follow(ls__grad_reducer *reducer, size_t bucket, size_t index) {
    ls__leaf *leaf = leaf_at(reducer, index);
    reducer->followers[index] = (follower){.reducer = reducer, .bucket = bucket};
    leaf->observer = (ls__leaf_observer){pass_reaches_parameter, intercept_gradient,
                                         note_stored_gradient, &reducer->followers[index]};
    leaf->home = ls_retain(reducer->layout.homes[index]);
    if (leaf->grad != NULL) {
        ls__leaf_set_grad(leaf, ls__accumulate(ls__fill(leaf->home, 0), leaf->grad));
    }
}

static void finalize_reducer(void *object) {
    ls__grad_reducer *reducer = object;
    for (size_t i = 0; reducer->followers != NULL && i < reducer->layout.parameter_count; i++) {
        if (reducer->followers[i].reducer != NULL) {
            ls__leaf *leaf = leaf_at(reducer, i);
            ls_release(leaf->home);
            leaf->home = NULL;
            leaf->observer = (ls__leaf_observer){0};
        }
    }
    ls_group_destroy(reducer->group);
    ls__buckets_free(&reducer->layout);
    free(reducer->followers);
    free(reducer->shipments);
    free(reducer->usage);
}

ls__grad_reducer *ls__grad_reducer_new(const ls_dict *parameters, ls_group *group,
                                       int64_t bucket_bytes) {
    static _Atomic uint64_t reducers_made;
    ls__grad_reducer *reducer = ls__object_new(sizeof *reducer, finalize_reducer);
    if (reducer != NULL && ls__buckets_lay_out(&reducer->layout, parameters, bucket_bytes)) {
        size_t count = reducer->layout.parameter_count;
        reducer->serial = atomic_fetch_add(&reducers_made, 1);
        reducer->followers = ls__alloc(count, sizeof *reducer->followers);
        reducer->shipments = ls__alloc(reducer->layout.bucket_count, sizeof *reducer->shipments);
        reducer->usage = ls__alloc(2 * count + 1, 1);
    }
    /* After a failure above, this call is what tells the peers. */
    ls_group *private_group = ls_group_duplicate(group, "ddp");
    if (reducer == NULL || private_group == NULL) {
        return NULL;
    }
    reducer->group = private_group;
    for (size_t b = 0; b < reducer->layout.bucket_count; b++) {
        for (size_t i = reducer->layout.buckets[b].first; i < reducer->layout.buckets[b].end; i++) {
            follow(reducer, b, i);
        }
    }
    return reducer;
}
