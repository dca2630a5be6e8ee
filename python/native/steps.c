/* ctypes charges for each call and each struct, so Python packs a whole call into one string. */
#include "native.h"

static const ls_buffer *buffers_of(const ls_python_step *step) {
    return (const ls_buffer *)(step + 1);
}

static const ls_python_step *next_step(const ls_python_step *step) {
    return (const ls_python_step *)(buffers_of(step) + step->outputs + step->inputs);
}

static ls_status run_step(ls_group *group, const ls_python_step *step, ls_call_opts opts) {
    const ls_buffer *out = buffers_of(step);
    const ls_buffer *in = out + step->outputs;
    opts.scale = step->scale;
    switch (step->kind) {
    case LS_PYTHON_ALL_REDUCE:
        return ls_all_reduce(group, *out, step->reduction, &opts);
    case LS_PYTHON_REDUCE:
        return ls_reduce(group, *out, step->reduction, step->peer, &opts);
    case LS_PYTHON_BROADCAST:
        return ls_broadcast(group, *out, step->peer, &opts);
    case LS_PYTHON_ALL_GATHER:
        return ls_all_gather(group, *out, *in, &opts);
    case LS_PYTHON_ALL_GATHER_LIST:
        return ls_all_gather_list(group, out, *in, &opts);
    case LS_PYTHON_GATHER:
        return ls_gather_flat(group, *out, *in, step->peer, &opts);
    case LS_PYTHON_GATHER_LIST:
        return ls_gather_list(group, out, *in, step->peer, &opts);
    case LS_PYTHON_SCATTER_LIST:
        return ls_scatter_list(group, *out, in, step->peer, &opts);
    case LS_PYTHON_REDUCE_SCATTER:
        return ls_reduce_scatter(group, *out, *in, step->reduction, &opts);
    case LS_PYTHON_REDUCE_SCATTER_LIST:
        return ls_reduce_scatter_list(group, *out, in, step->reduction, &opts);
    case LS_PYTHON_ALL_TO_ALL_LIST:
        return ls_all_to_all_list(group, out, in, &opts);
    case LS_PYTHON_BARRIER:
        return ls_barrier(group, &opts);
    case LS_PYTHON_MONITORED_BARRIER:
        return ls_monitored_barrier(group, (bool[LS_MAX_RANKS]){false}, &opts);
    case LS_PYTHON_SEND:
        return ls_send(group, *in, step->peer, step->tag, &opts);
    case LS_PYTHON_RECEIVE:
        return ls_receive(group, *out, step->peer, step->tag, NULL, &opts);
    }
    return ls_error_set(LS_ERR_ARGUMENT, "there is no call of kind %d", step->kind);
}

ls_status ls_python_run(ls_group *group, const ls_python_step *steps, int count, const char *label,
                        double timeout, ls_work **work, const char *file, int line) {
    ls_call_opts whole = *LS_OPTS(ls_call_opts, .label = label, .timeout = timeout, .work = work,
                                  .file = file, .line = line);
    if (count == 1) {
        return run_step(group, steps, whole);
    }
    ls_call_opts part = *LS_OPTS(ls_call_opts, .label = label, .file = file, .line = line);
    if (ls_coalesce_begin(group) != LS_OK) {
        return ls_error_code();
    }
    for (int i = 0; i < count; i++, steps = next_step(steps)) {
        run_step(group, steps, part);
    }
    return ls_coalesce_end(group, &whole);
}

/* An error inside a scope refuses that one call. Outside, it would fail every group. */
ls_status ls_python_refuse(ls_group *group, const char *reason, double timeout, bool must_block) {
    ls_work *never_made = NULL;
    if (ls_coalesce_begin(group) != LS_OK) {
        return ls_error_code();
    }
    ls_error_set(LS_ERR_ARGUMENT, "%s", reason);
    return ls_coalesce_end(group, LS_OPTS(ls_call_opts, .timeout = timeout, .file = NULL,
                                          .work = must_block ? NULL : &never_made));
}
