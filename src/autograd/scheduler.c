#include "autograd/scheduler.h"

#include <stdlib.h>

#include "autograd/step.h"
#include "base/alloc.h"

/* The tasks that have all their gradients: a binary heap, with the newest node on top. */
typedef struct ready_queue {
    ls__task **tasks;
    size_t count;
} ready_queue;

/* Ties go by place in the plan, never by address, so the order repeats from run to run. */
static bool runs_before(const ls__task *a, const ls__task *b) {
    return a->node->sequence != b->node->sequence ? a->node->sequence > b->node->sequence
                                                  : a->first_grad < b->first_grad;
}

static void push(ready_queue *queue, ls__task *task) {
    size_t at = queue->count++;
    while (at > 0 && runs_before(task, queue->tasks[(at - 1) / 2])) {
        queue->tasks[at] = queue->tasks[(at - 1) / 2];
        at = (at - 1) / 2;
    }
    queue->tasks[at] = task;
}

static ls__task *pop(ready_queue *queue) {
    ls__task *top = queue->tasks[0];
    ls__task *moved = queue->tasks[--queue->count];
    size_t at = 0;
    for (size_t child = 1; child < queue->count; child = 2 * at + 1) {
        if (child + 1 < queue->count && runs_before(queue->tasks[child + 1], queue->tasks[child])) {
            child++;
        }
        if (!runs_before(queue->tasks[child], moved)) {
            break;
        }
        queue->tasks[at] = queue->tasks[child];
        at = child;
    }
    queue->tasks[at] = moved;
    return top;
}

static void deliver(ls__plan *plan, ready_queue *ready, const ls__task *done, ls_tensor **grads) {
    const ls__node *node = done->node;
    for (int input = 0; input < node->input_count; input++) {
        size_t target = plan->targets[done->first_target + (size_t)input];
        ls_tensor *grad = grads[input];
        grads[input] = NULL;
        if (target == LS__NOWHERE) {
            ls__release(grad);
            continue;
        }
        ls__task *task = &plan->tasks[target];
        ls__add_gradient(&plan->grads[task->first_grad + (size_t)node->inputs[input].output], grad);
        if (--task->awaited == 0) {
            push(ready, task);
        }
    }
}

void ls__run_plan(ls__plan *plan) {
    ready_queue ready = {ls__alloc(plan->task_count, sizeof(ls__task *)), 0};
    ls_tensor **input_grads =
        ls__alloc((size_t)ls__max(plan->most_inputs, LS__FEW_INPUTS), sizeof(ls_tensor *));
    if (ready.tasks != NULL && input_grads != NULL) {
        /* The roots' tasks come first, and one root may lie beneath another. */
        for (size_t i = 0; i < plan->task_count && i < plan->goal.root_count; i++) {
            if (plan->tasks[i].is_visited && plan->tasks[i].awaited == 0) {
                push(&ready, &plan->tasks[i]);
            }
        }
        while (ready.count > 0 && ls_ok()) {
            const ls__task *task = pop(&ready);
            ls__run_task(plan, task, input_grads);
            deliver(plan, &ready, task, input_grads);
        }
    }
    free(input_grads);
    free(ready.tasks);
}
