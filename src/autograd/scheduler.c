#include "autograd/scheduler.h"

#include <stdlib.h>

#include "autograd/hooks.h"
#include "base/alloc.h"
#include "tensor/compute.h"

static const ls__arithmetic *arithmetic;

void ls__set_arithmetic(const ls__arithmetic *table) {
    arithmetic = table;
}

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

/* Gives a node's result the shape and type of the input that it is for. */
static ls_tensor *conform(const ls__node *node, int input, ls_tensor *grad) {
    ls__edge edge = node->inputs[input];
    if (grad == NULL || edge.node == NULL) {
        return NULL;
    }
    const ls__output *expected = &edge.node->outputs[edge.output];
    if (!ls__shape_equal(&expected->shape, &grad->layout.shape)) {
        if (!ls__shape_expands_to(&expected->shape, &grad->layout.shape)) {
            ls_error_set(LS_ERR_STATE, "backward: %s gave %s for input %d, whose shape is %s",
                         node->type->name, ls__tensor_phrase(grad).text, input,
                         ls__shape_phrase(&expected->shape).text);
        }
        grad = arithmetic->sum_to_shape(grad, expected->shape);
    }
    return ls_tensor_dtype(grad) == expected->dtype ? grad
                                                    : arithmetic->cast(grad, expected->dtype);
}

/* Leaves owned references in `input_grads`, and releases those in `output_grads`. */
static void run_node(ls__node *node, ls_tensor **output_grads, ls_tensor **input_grads) {
    bool has_grad = false;
    for (int output = 0; output < node->output_count; output++) {
        if (output_grads[output] != NULL) {
            ls__run_grad_hooks(node, output, &output_grads[output]);
            has_grad = true;
        }
    }
    ls_scope scope = ls_scope_begin();
    if (has_grad && ls_ok()) {
        node->type->backward(node, output_grads, input_grads);
    }
    for (int input = 0; input < node->input_count; input++) {
        input_grads[input] = ls_retain(conform(node, input, input_grads[input]));
    }
    ls_scope_end(scope);
    for (int output = 0; output < node->output_count; output++) {
        ls_release(output_grads[output]);
        output_grads[output] = NULL;
    }
}

/* Takes over the reference to `term`. Either operand is reused if nothing else can see it. */
static void add_to(ls_tensor **sum, ls_tensor *term) {
    ls_tensor *earlier = *sum;
    if (earlier == NULL || term == NULL) {
        *sum = earlier == NULL ? term : earlier;
        return;
    }
    ls_scope scope = ls_scope_begin();
    if (ls__is_exclusive(earlier)) {
        *sum = ls_retain(ls__add_into(earlier, term));
    } else if (ls__is_exclusive(term)) {
        *sum = ls_retain(ls__add_into(term, earlier));
    } else {
        *sum = ls_retain(arithmetic->add(earlier, term));
    }
    ls_scope_end(scope);
    ls_release(earlier);
    ls_release(term);
}

static void deliver(ls__plan *plan, ready_queue *ready, const ls__node *node, ls_tensor **grads) {
    for (int input = 0; input < node->input_count; input++) {
        ls__edge edge = node->inputs[input];
        if (edge.node == NULL) {
            continue;
        }
        ls__task *task = ls__plan_find(plan, edge.node);
        add_to(&plan->grads[task->first_grad + (size_t)edge.output], grads[input]);
        grads[input] = NULL;
        if (--task->awaited == 0) {
            push(ready, task);
        }
    }
}

void ls__run_plan(ls__plan *plan, bool retain_graph) {
    ready_queue ready = {ls__alloc(plan->task_count, sizeof(ls__task *)), 0};
    ls_tensor **input_grads = ls__alloc((size_t)plan->most_inputs, sizeof(ls_tensor *));
    if (ready.tasks != NULL && input_grads != NULL) {
        push(&ready, &plan->tasks[0]);
        while (ready.count > 0 && ls_ok()) {
            const ls__task *task = pop(&ready);
            run_node(task->node, &plan->grads[task->first_grad], input_grads);
            if (!retain_graph) {
                ls__node_free_saved(task->node);
            }
            deliver(plan, &ready, task->node, input_grads);
        }
    }
    free(input_grads);
    free(ready.tasks);
}
