#include "autograd/node.h"

#include <inttypes.h>

#include "autograd/hooks.h"

static _Thread_local bool recording_is_off;
static _Thread_local uint64_t nodes_made;

bool ls_set_grad_enabled(bool enabled) {
    bool previous = !recording_is_off;
    recording_is_off = !enabled;
    return previous;
}

bool ls__is_recording(void) {
    return !recording_is_off;
}

static void finalize_node(void *object) {
    ls__node *node = object;
    if (node->type->finalize_state != NULL) {
        node->type->finalize_state(node->state);
    }
    for (int i = 0; i < node->input_count; i++) {
        ls_release(node->inputs[i].node);
    }
    ls__node_free_saved(node);
    ls__hooks_free(node);
}

/* Reserves `bytes` at the end of a growing allocation, and returns where they start. */
static size_t reserve(size_t *total, size_t bytes) {
    size_t start = (size_t)ls__round_up((int64_t)*total, _Alignof(max_align_t));
    *total = start + bytes;
    return start;
}

ls__node *ls__node_new(const ls__node_type *type, int input_count, int output_count) {
    size_t total = sizeof(ls__node);
    size_t state = reserve(&total, type->state_size);
    size_t inputs = reserve(&total, (size_t)input_count * sizeof(ls__edge));
    size_t outputs = reserve(&total, (size_t)output_count * sizeof(ls__output));
    size_t saved = reserve(&total, (size_t)type->saved_count * sizeof(ls__saved));
    char *memory = ls__object_new(total, finalize_node);
    if (memory == NULL) {
        return NULL;
    }
    ls__node *node = (ls__node *)memory;
    node->type = type;
    node->sequence = ++nodes_made;
    node->input_count = input_count;
    node->output_count = output_count;
    node->state = memory + state;
    node->inputs = (ls__edge *)(memory + inputs);
    node->outputs = (ls__output *)(memory + outputs);
    node->saved = (ls__saved *)(memory + saved);
    return node;
}

void ls__node_set_input(ls__node *node, int index, const ls_tensor *input) {
    if (ls_requires_grad(input)) {
        node->inputs[index] = (ls__edge){ls_retain(input->node), input->output};
    }
}

void ls__node_set_output(ls__node *node, int index, ls_tensor *output) {
    node->outputs[index] = (ls__output){output->dtype, output->layout.shape};
    output->node = ls_retain(node);
    output->output = index;
}

bool ls__needs_grad(const ls__node *node, int input) {
    return node != NULL && node->inputs[input].node != NULL;
}

ls_shape ls__input_shape(const ls__node *node, int input) {
    ls__edge edge = node->inputs[input];
    return edge.node->outputs[edge.output].shape;
}

ls_tensor *ls_detach(ls_tensor *tensor) {
    return ls__require("detach", "the tensor", tensor) ? ls__view(tensor, tensor->layout) : NULL;
}

static void save_at(ls__node *node, int slot, const ls_tensor *tensor, ls__edge place) {
    node->saved[slot].place = place;
    ls_retain(place.node == node ? NULL : place.node);
    node->saved[slot].tensor = ls_retain(ls__view(tensor, tensor->layout));
    node->saved[slot].version = atomic_load(&tensor->storage->version);
}

void ls__save(ls__node *node, int slot, const ls_tensor *tensor) {
    if (node != NULL && tensor != NULL) {
        save_at(node, slot, tensor, (ls__edge){tensor->node, tensor->output});
    }
}

void ls__save_input(ls__node *node, int slot, int input, const ls_tensor *copy) {
    if (node != NULL && copy != NULL) {
        save_at(node, slot, copy, node->inputs[input]);
    }
}

ls_tensor *ls__saved_tensor(const ls__node *node, int slot) {
    const ls__saved *saved = &node->saved[slot];
    if (saved->was_freed) {
        ls_error_set(LS_ERR_STATE,
                     "backward: an earlier pass freed what %s saved; give that pass retain_graph "
                     "to go through a graph twice",
                     node->type->name);
        return NULL;
    }
    if (saved->tensor == NULL) {
        return NULL;
    }
    uint64_t version = atomic_load(&saved->tensor->storage->version);
    if (version != saved->version) {
        ls_error_set(LS_ERR_STATE,
                     "backward: the %s tensor that %s saved has been written in place since (it is "
                     "at version %" PRIu64 ", and was saved at %" PRIu64 ")",
                     ls__tensor_phrase(saved->tensor).text, node->type->name, version,
                     saved->version);
        return NULL;
    }
    if (!ls__is_recording() || saved->place.node == NULL) {
        return saved->tensor;
    }
    ls_tensor *placed = ls__view(saved->tensor, saved->tensor->layout);
    if (placed != NULL) {
        placed->node = ls_retain(saved->place.node);
        placed->output = saved->place.output;
    }
    return placed;
}

void ls__save_all(ls__node *node, ls_tensor *const *tensors) {
    for (int slot = 0; node != NULL && slot < node->type->saved_count; slot++) {
        ls__save(node, slot, tensors[slot]);
    }
}

void ls__saved_tensors(const ls__node *node, ls_tensor **tensors) {
    for (int slot = 0; slot < node->type->saved_count; slot++) {
        tensors[slot] = ls__saved_tensor(node, slot);
    }
}

void ls__node_free_saved(ls__node *node) {
    for (int slot = 0; slot < node->type->saved_count; slot++) {
        ls_release(node->saved[slot].tensor);
        ls_release(node->saved[slot].place.node == node ? NULL : node->saved[slot].place.node);
        node->saved[slot] = (ls__saved){.was_freed = true};
    }
}
