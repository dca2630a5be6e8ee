#include "autograd/plan.h"

#include <stdlib.h>

#include "autograd/leaf.h"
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

static ls__task *find_reached(const ls__plan *plan, const ls__node *node) {
    size_t slot = plan->slot_count == 0 ? 0 : *slot_for(plan, node);
    return slot == 0 ? NULL : &plan->tasks[slot - 1];
}

ls__task *ls__plan_find(const ls__plan *plan, const ls__node *node) {
    ls__task *task = find_reached(plan, node);
    return task != NULL && task->is_visited ? task : NULL;
}

size_t ls__plan_index(const ls__plan *plan, ls__edge edge) {
    const ls__task *task = ls__plan_find(plan, edge.node);
    return task == NULL ? LS__NOWHERE : task->first_grad + (size_t)edge.output;
}

/* ---- Finding the nodes ---- */

/* Makes room for one more task, and keeps the table at most half full. */
static bool make_room(ls__plan *plan) {
    ls__task *tasks = ls__grow(plan->tasks, &plan->task_capacity, plan->task_count, sizeof *tasks);
    if (tasks == NULL) {
        return false;
    }
    plan->tasks = tasks;
    if (2 * plan->task_count < plan->slot_count) {
        return true;
    }
    size_t slot_count = plan->slot_count == 0 ? 16 : 4 * plan->slot_count;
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

/* The index of the node's task, which is added if it is new. LS__NOWHERE on failure. */
static size_t reach(ls__plan *plan, ls__node *node) {
    bool has_room =
        plan->task_count < plan->task_capacity && 2 * plan->task_count < plan->slot_count;
    if (!has_room && !make_room(plan)) {
        return LS__NOWHERE;
    }
    size_t *slot = slot_for(plan, node);
    if (*slot == 0) {
        plan->tasks[plan->task_count++] =
            (ls__task){node, .first_grad = plan->grad_count, .runs = true, .is_visited = true};
        *slot = plan->task_count;
        plan->grad_count += (size_t)node->output_count;
        plan->most_inputs = (int)ls__max(plan->most_inputs, node->input_count);
    }
    return *slot - 1;
}

static bool add_target(ls__plan *plan, size_t target) {
    if (plan->target_count == plan->target_capacity) {
        size_t *targets =
            ls__grow(plan->targets, &plan->target_capacity, plan->target_count, sizeof *targets);
        if (targets == NULL) {
            return false;
        }
        plan->targets = targets;
    }
    plan->targets[plan->target_count++] = target;
    if (target != LS__NOWHERE) {
        plan->tasks[target].awaited++;
    }
    return true;
}

/* Breadth first, with the list of tasks as its own queue. A node lower than all the wanted ones
 * cannot lead to any, so the search stops there. */
static bool explore(ls__plan *plan) {
    const ls__goal *goal = &plan->goal;
    int64_t lowest = goal->wanted_count == 0 ? 0 : INT64_MAX;
    for (size_t i = 0; i < goal->wanted_count; i++) {
        lowest = ls__min(lowest, goal->wanted[i].node->height);
    }
    for (size_t i = 0; i < goal->root_count; i++) {
        reach(plan, goal->roots[i].node);
    }
    for (size_t next = 0; next < plan->task_count; next++) {
        const ls__node *node = plan->tasks[next].node;
        plan->tasks[next].first_target = plan->target_count;
        for (int i = 0; i < node->input_count; i++) {
            ls__node *input = node->inputs[i].node;
            bool leads_on = input != NULL && input->height >= lowest;
            if (!add_target(plan, leads_on ? reach(plan, input) : LS__NOWHERE)) {
                return false;
            }
        }
    }
    return ls_ok();
}

/* ---- Pruning ---- */

static int compare_heights(const void *a, const void *b) {
    int64_t first = (*(ls__task *const *)a)->node->height;
    int64_t second = (*(ls__task *const *)b)->node->height;
    return (first > second) - (first < second);
}

/* All that the task leads to have been decided. It runs if any of its edges is of use. */
static void decide(ls__plan *plan, ls__task *task) {
    ls__node *node = task->node;
    atomic_store_explicit(&node->has_been_pruned, true, memory_order_relaxed);
    task->runs = false;
    for (int i = 0; i < node->input_count; i++) {
        size_t *target = &plan->targets[task->first_target + (size_t)i];
        ls__task *below = *target == LS__NOWHERE ? NULL : &plan->tasks[*target];
        if (below == NULL) {
            continue;
        }
        if (below->runs || plan->is_wanted[below->first_grad + (size_t)node->inputs[i].output]) {
            task->runs = true;
        } else {
            below->awaited--;
            *target = LS__NOWHERE;
        }
    }
    bool is_wanted = false;
    for (int i = 0; i < node->output_count; i++) {
        is_wanted = is_wanted || plan->is_wanted[task->first_grad + (size_t)i];
    }
    task->runs = task->runs || (is_wanted && plan->goal.stores && node->type == &ls__leaf_type);
    task->is_visited = task->runs || is_wanted;
}

static bool prune(ls__plan *plan) {
    plan->is_wanted = ls__alloc(plan->grad_count, sizeof *plan->is_wanted);
    ls__task **upwards = ls__alloc(plan->task_count, sizeof *upwards);
    if (plan->is_wanted == NULL || upwards == NULL) {
        free(upwards);
        return false;
    }
    for (size_t i = 0; i < plan->goal.wanted_count; i++) {
        const ls__task *task = find_reached(plan, plan->goal.wanted[i].node);
        if (task != NULL) {
            plan->is_wanted[task->first_grad + (size_t)plan->goal.wanted[i].output] = true;
        }
    }
    for (size_t i = 0; i < plan->task_count; i++) {
        upwards[i] = &plan->tasks[i];
    }
    qsort(upwards, plan->task_count, sizeof *upwards, compare_heights);
    for (size_t i = 0; i < plan->task_count; i++) {
        decide(plan, upwards[i]);
    }
    free(upwards);
    return true;
}

bool ls__plan_build(ls__plan *plan) {
    if (!explore(plan) || (plan->goal.wanted_count > 0 && !prune(plan))) {
        return false;
    }
    plan->grads = ls__alloc(plan->grad_count, sizeof(ls_tensor *));
    if (!plan->goal.stores) {
        plan->captured = ls__alloc(plan->grad_count, sizeof(ls_tensor *));
    }
    return ls_ok();
}

static void free_tensors(ls_tensor **tensors, size_t count) {
    for (size_t i = 0; tensors != NULL && i < count; i++) {
        if (tensors[i] != NULL) {
            ls__release(tensors[i]);
        }
    }
    free(tensors);
}

void ls__plan_free(ls__plan *plan) {
    free_tensors(plan->grads, plan->grad_count);
    free_tensors(plan->captured, plan->grad_count);
    free(plan->is_wanted);
    free(plan->targets);
    free(plan->slots);
    free(plan->tasks);
}
