/* Values of unknown length. The sizes travel first, and then the bytes. */
#include <stdlib.h>

#include "base/alloc.h"
#include "base/options.h"
#include "comm/coalesce.h"

/* One side of an exchange: a value for each rank. */
typedef struct value_list {
    int64_t *sizes;
    ls_buffer *buffers;
} value_list;

static ls_buffer bytes_of(ls_value value) {
    return ls_buffer_of(value.data, LS_UINT8, (int64_t)value.size);
}

static ls_buffer sizes_of(int64_t *sizes, int count) {
    return ls_buffer_of(sizes, LS_INT64, count);
}

/* Empties the outputs. False if there is nothing more to do. */
static bool begin(const char *op, ls_group *group, ls_value *outputs, int count,
                  const ls_call_opts *given) {
    for (int i = 0; outputs != NULL && i < count; i++) {
        outputs[i] = (ls_value){NULL, 0};
    }
    if (!ls__group_enter(op, group)) {
        return false;
    }
    ls_call_opts opts = LS_DEFAULTS(ls_call_opts);
    if (ls__options_read(op, &opts, given) && (opts.work != NULL || ls__coalesce_is_open(group))) {
        ls_error_set(LS_ERR_ARGUMENT, "%s can be neither asynchronous nor coalesced", op);
    }
    if (count > 0) {
        ls__require(op, "the output", outputs);
    }
    /* The peers go on to a call that this rank will not make. */
    if (!ls_ok()) {
        ls_group_abort(group, ls_error_message());
    }
    return ls_ok();
}

static ls_buffer make_room(ls_value *value, int64_t size) {
    if (ls_ok()) {
        *value = (ls_value){ls__alloc((size_t)size + 1, 1), (size_t)size};
    }
    return bytes_of(*value);
}

static ls_status finish(ls_value *outputs, int count) {
    for (int i = 0; !ls_ok() && i < count; i++) {
        free(outputs[i].data);
        outputs[i] = (ls_value){NULL, 0};
    }
    return ls_error_code();
}

static value_list new_list(int count) {
    return (value_list){ls__alloc((size_t)count + 1, sizeof(int64_t)),
                        ls__alloc((size_t)count + 1, sizeof(ls_buffer))};
}

static void free_list(value_list *list) {
    free(list->sizes);
    free(list->buffers);
}

ls_status ls_broadcast_value(ls_group *group, ls_value *output, ls_value input, int root,
                             const ls_call_opts *opts) {
    int64_t size = (int64_t)input.size;
    if (!begin("broadcast_value", group, output, 1, opts) ||
        ls_broadcast(group, sizes_of(&size, 1), root, opts) != LS_OK) {
        return ls_error_code();
    }
    ls_buffer copy = make_room(output, size);
    bool is_root = ls_group_rank(group) == root;
    if (ls_broadcast(group, is_root ? bytes_of(input) : copy, root, opts) == LS_OK && is_root) {
        ls__piece_fill(ls__piece_of(&copy), input.data);
    }
    return finish(output, 1);
}

/* With no root, every rank gathers. */
static ls_status gather(ls_group *group, ls_value *outputs, int count, ls_value input,
                        const int *root, const ls_call_opts *opts) {
    int64_t own_size = (int64_t)input.size;
    value_list list = new_list(count);
    ls_buffer sizes = sizes_of(list.sizes, count);
    ls_status status = root == NULL
                           ? ls_all_gather(group, sizes, sizes_of(&own_size, 1), opts)
                           : ls_gather_flat(group, sizes, sizes_of(&own_size, 1), *root, opts);
    if (status == LS_OK) {
        for (int rank = 0; rank < count; rank++) {
            list.buffers[rank] = make_room(&outputs[rank], list.sizes[rank]);
        }
        if (root == NULL) {
            ls_all_gather_list(group, list.buffers, bytes_of(input), opts);
        } else {
            ls_gather_list(group, list.buffers, bytes_of(input), *root, opts);
        }
    }
    free_list(&list);
    return finish(outputs, count);
}

ls_status ls_all_gather_values(ls_group *group, ls_value *outputs, ls_value input,
                               const ls_call_opts *opts) {
    int count = ls_group_size(group);
    bool goes_on = begin("all_gather_values", group, outputs, count, opts);
    return goes_on ? gather(group, outputs, count, input, NULL, opts) : ls_error_code();
}

ls_status ls_gather_values(ls_group *group, ls_value *outputs, ls_value input, int root,
                           const ls_call_opts *opts) {
    int count = ls_group_rank(group) == root ? ls_group_size(group) : 0;
    bool goes_on = begin("gather_values", group, outputs, count, opts);
    return goes_on ? gather(group, outputs, count, input, &root, opts) : ls_error_code();
}

ls_status ls_scatter_values(ls_group *group, ls_value *output, const ls_value *inputs, int root,
                            const ls_call_opts *opts) {
    int count = ls_group_rank(group) == root ? ls_group_size(group) : 0;
    if (!begin("scatter_values", group, output, 1, opts)) {
        return ls_error_code();
    }
    if (count > 0) {
        ls__require("scatter_values", "the list of inputs", inputs);
    }
    value_list list = new_list(count);
    for (int rank = 0; rank < count && ls_ok(); rank++) {
        list.sizes[rank] = (int64_t)inputs[rank].size;
        list.buffers[rank] = bytes_of(inputs[rank]);
    }
    int64_t size = 0;
    if (ls_scatter_flat(group, sizes_of(&size, 1), sizes_of(list.sizes, count), root, opts) ==
        LS_OK) {
        ls_scatter_list(group, make_room(output, size), list.buffers, root, opts);
    }
    free_list(&list);
    return finish(output, 1);
}

ls_status ls_send_value(ls_group *group, ls_value input, int destination, int tag,
                        const ls_call_opts *opts) {
    int64_t size = (int64_t)input.size;
    if (begin("send_value", group, NULL, 0, opts) &&
        ls_send(group, sizes_of(&size, 1), destination, tag, opts) == LS_OK) {
        ls_send(group, bytes_of(input), destination, tag, opts);
    }
    return ls_error_code();
}

ls_status ls_receive_value(ls_group *group, ls_value *output, int source, int tag, int *sender,
                           const ls_call_opts *opts) {
    int64_t size = 0;
    int found = -1;
    if (begin("receive_value", group, output, 1, opts) &&
        ls_receive(group, sizes_of(&size, 1), source, tag, &found, opts) == LS_OK) {
        ls_receive(group, make_room(output, size), found, tag, &found, opts);
        finish(output, 1);
    }
    if (sender != NULL) {
        *sender = found;
    }
    return ls_error_code();
}
