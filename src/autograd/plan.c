#include "autograd/plan.h"

#include <stdlib.h>

#include "base/alloc.h"

/* The slot that holds `node`, or the empty one where it belongs. */
static size_t *slot_for(const ls__plan *plan, const ls__node *node) {
    size_t mask = plan->slot_count - 1;
    size_t at = (size_t)(((uintptr_t)node * UINT64_C(0x9E3779B97F4A7C15)) >> 32) & mask;
    while (plan->slots[at] != 0 && plan->tasks[plan->slots[at] - 1].node != node) {
        at = (at + 1) & mask;
    }
    return &plan->slots[at];
}

ls__task *ls__plan_find(const ls__plan *plan, const ls__node *node) {
    size_t slot = *slot_for(plan, node);
    return slot == 0 ? NULL : &plan->tasks[slot - 1];
}

static bool keep_table_half_empty(ls__plan *plan) {
    if (2 * plan->task_count < plan->slot_count) {
        return true;
    }
    size_t slot_count = plan->slot_count == 0 ? 64 : 4 * plan->slot_count;
    size_t *slots = ls__alloc(slot_count, sizeof *slots);
    if (slots == NULL) {
        return false;
    }
    free(plan->slots);
    plan->slots = slots;
    plan->slot_count = slot_count;
    for (size_t i = 0; i < plan->task_count; i++) {
        *slot_for(plan, plan->tasks[i].node) = i + 1;
    }
    return true;
}

static ls__task *add_task(ls__plan *plan, ls__node *node) {
    ls__task *tasks = ls__grow(plan->tasks, &plan->task_capacity, plan->task_count, sizeof *tasks);
    if (tasks == NULL) {
        return NULL;
    }
    plan->tasks = tasks;
    if (!keep_table_half_empty(plan)) {
        return NULL;
    }
    ls__task *task = &tasks[plan->task_count++];
    *task = (ls__task){node, 0, plan->grad_count};
    *slot_for(plan, node) = plan->task_count;
    plan->grad_count += (size_t)node->output_count;
    plan->most_inputs = (int)ls__max(plan->most_inputs, node->input_count);
    return task;
}

static bool count_edge_into(ls__plan *plan, ls__node *node) {
    ls__task *task = ls__plan_find(plan, node);
    if (task == NULL) {
        task = add_task(plan, node);
    }
    if (task != NULL) {
        task->awaited++;
    }
    return task != NULL;
}

/* Breadth first, with the list of tasks as its own queue. */
bool ls__plan_build(ls__plan *plan, ls__node *root) {
    if (add_task(plan, root) == NULL) {
        return false;
    }
    for (size_t visited = 0; visited < plan->task_count; visited++) {
        const ls__node *node = plan->tasks[visited].node;
        for (int i = 0; i < node->input_count; i++) {
            if (node->inputs[i].node != NULL && !count_edge_into(plan, node->inputs[i].node)) {
                return false;
            }
        }
    }
    plan->grads = ls__alloc(plan->grad_count, sizeof(ls_tensor *));
    return plan->grads != NULL;
}

void ls__plan_free(ls__plan *plan) {
    for (size_t i = 0; plan->grads != NULL && i < plan->grad_count; i++) {
        ls_release(plan->grads[i]);
    }
    free(plan->grads);
    free(plan->slots);
    free(plan->tasks);
}
