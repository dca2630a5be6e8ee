/* The public collectives: each checks its own arguments and describes itself in a fingerprint. */
#include <inttypes.h>

#include "base/dtype.h"
#include "base/hash.h"
#include "base/options.h"
#include "base/shape.h"
#include "comm/group.h"
#include "comm/reduce.h"

/* A call on its way to the transport. */
typedef struct pending_call {
    const char *op;
    ls_group *group;
    ls__request request;
    ls_work **work;
} pending_call;

ls_buffer ls_buffer_of(void *data, ls_dtype dtype, int64_t count) {
    return (ls_buffer){data, dtype, LS_SHAPE(count)};
}

/* False if this rank cannot take part at all. Errors after this point refuse just the one call. */
static bool can_take_part(const char *op, const ls_group *group) {
    ls__groups_tell_failure();
    if (!ls__require(op, "the group", group)) {
        return false;
    }
    if (ls__group_is_inherited(group)) {
        ls_error_set(LS_ERR_STATE, "%s: a forked child cannot use its parent's group \"%s\"", op,
                     group->membership.name);
    }
    return ls_ok();
}

static bool begin_call(pending_call *call, ls_group *group, ls__call_kind kind,
                       const ls_call_opts *given) {
    *call = (pending_call){.op = ls__call_kind_name(kind), .group = group};
    if (given != NULL && given->size >= offsetof(ls_call_opts, work) + sizeof(ls_work **) &&
        given->work != NULL) {
        *given->work = NULL;
    }
    if (!can_take_part(call->op, group)) {
        return false;
    }
    ls_call_opts opts = LS_DEFAULTS(ls_call_opts);
    ls__options_read(call->op, &opts, given);
    ls__option_in_range(call->op, "weight", opts.weight, 0, 1e300);
    bool has_timeout = ls__option_in_range(call->op, "timeout", opts.timeout, 0, LS__MAX_TIMEOUT) &&
                       opts.timeout > 0;
    call->work = opts.work;
    call->request.timeout = has_timeout ? opts.timeout : group->membership.timeout;
    call->request.call.kind = kind;
    call->request.call.sequence = ++group->calls;
    call->request.call.weight = opts.weight;
    ls__call_set_label(&call->request.call, opts.label);
    return true;
}

static void set_payload(pending_call *call, const ls_buffer *buffer) {
    if (!ls__dtype_check(call->op, buffer->dtype) || !ls__shape_check(call->op, &buffer->shape)) {
        return;
    }
    if (ls__shape_numel(&buffer->shape) > 0) {
        ls__require(call->op, "the buffer's data", buffer->data);
    }
    call->request.data = buffer->data;
    call->request.call.dtype = buffer->dtype;
    call->request.call.shape = buffer->shape;
}

/* The peers get a mismatch, and this rank keeps its own, more exact error. */
static ls_status refuse(pending_call *call) {
    ls_group *group = call->group;
    ls__error own;
    ls__error_take(&own);
    call->request.call.refused = true;
    ls__queue_drain(group->queue);
    group->transport->table->barrier(group->transport, &call->request);
    ls__error_restore(&own);
    return own.code;
}

static ls_status run(pending_call *call, ls__collective collective) {
    ls_group *group = call->group;
    if (!ls_ok()) {
        return refuse(call);
    }
    if (call->work == NULL) {
        ls__queue_drain(group->queue);
        collective(group->transport, &call->request);
        return ls_error_code();
    }
    if (group->queue == NULL) {
        group->queue = ls__queue_new(group->transport);
    }
    if (group->queue != NULL) {
        *call->work = ls__queue_push(group->queue, collective, &call->request);
    }
    return ls_ok() ? LS_OK : refuse(call);
}

ls_status ls_all_reduce(ls_group *group, ls_buffer buffer, ls_reduction reduction,
                        const ls_call_opts *opts) {
    pending_call call;
    if (!begin_call(&call, group, LS__ALL_REDUCE, opts)) {
        return ls_error_code();
    }
    set_payload(&call, &buffer);
    call.request.call.reduction = reduction;
    if (ls__reduction_name(reduction) == NULL) {
        ls_error_set(LS_ERR_ARGUMENT, "all_reduce: %d is not a reduction", (int)reduction);
    } else if (reduction == LS_MEAN && !ls__dtype_is_float(buffer.dtype)) {
        ls_error_set(LS_ERR_ARGUMENT, "all_reduce: the mean needs a floating type, not %s",
                     ls_dtype_name(buffer.dtype));
    } else if (reduction != LS_MEAN && call.request.call.weight != 1) {
        ls_error_set(LS_ERR_ARGUMENT, "all_reduce: only the mean takes a weight, not the %s",
                     ls__reduction_name(reduction));
    }
    return run(&call, group->transport->table->all_reduce);
}

ls_status ls_broadcast(ls_group *group, ls_buffer buffer, int root, const ls_call_opts *opts) {
    pending_call call;
    if (!begin_call(&call, group, LS__BROADCAST, opts)) {
        return ls_error_code();
    }
    set_payload(&call, &buffer);
    call.request.call.root = root;
    ls__option_in_range(call.op, "the root", root, 0, group->membership.size - 1);
    return run(&call, group->transport->table->broadcast);
}

ls_status ls_barrier(ls_group *group, const ls_call_opts *opts) {
    pending_call call;
    if (!begin_call(&call, group, LS__BARRIER, opts)) {
        return ls_error_code();
    }
    return run(&call, group->transport->table->barrier);
}

ls_group *ls_group_duplicate(ls_group *group, const char *name) {
    pending_call call;
    if (!begin_call(&call, group, LS__DUPLICATE, LS_OPTS(ls_call_opts, .label = name))) {
        return NULL;
    }
    ls__require(call.op, "the name", name);
    if (run(&call, group->transport->table->barrier) != LS_OK) {
        return NULL;
    }
    ls__membership membership = group->membership;
    char lineage[64];
    snprintf(lineage, sizeof lineage, "%" PRIu64 "/%" PRIu64, membership.key, group->calls);
    membership.key = ls__hash_text(lineage);
    snprintf(membership.name, sizeof membership.name, "%s", name);
    ls__transport *transport = group->transport->table->duplicate(group->transport, &membership);
    if (transport == NULL) {
        /* The peers are waiting to connect, and watch only the parent group. */
        ls_group_abort(group, ls_error_message());
    }
    return ls__group_new(&membership, transport);
}
