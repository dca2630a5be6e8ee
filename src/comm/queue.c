#include <math.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/fork.h"
#include "comm/process.h"
#include "comm/work.h"

enum { TAKEN = 1, WANTED = 2 };

static _Thread_local ls__queue *current;

ls__queue *ls__queue_new(ls_group *group, bool is_ordered) {
    ls__queue *queue = ls__alloc(1, sizeof *queue);
    if (queue != NULL) {
        atomic_init(&queue->references, 1);
        queue->fork_depth = ls__fork_depth();
        queue->is_ordered = is_ordered;
        queue->group = group;
        pthread_mutex_init(&queue->lock, NULL);
        pthread_cond_init(&queue->has_changed, NULL);
    }
    return queue;
}

void ls__queue_release(ls__queue *queue) {
    if (queue != NULL && atomic_fetch_sub(&queue->references, 1) == 1) {
        pthread_cond_destroy(&queue->has_changed);
        pthread_mutex_destroy(&queue->lock);
        free(queue);
    }
}

bool ls__queue_is_current(const ls__queue *queue) {
    return current == queue;
}

/* Returns the next work with the turn taken for it, or NULL once the queue has closed. */
static ls_work *wait_for_work(ls__queue *queue) {
    pthread_mutex_lock(&queue->lock);
    while (atomic_load(&queue->turn) != WANTED) {
        pthread_cond_wait(&queue->has_changed, &queue->lock);
    }
    ls_work *work = ls__work_list_take(&queue->waiting);
    bool wants_more = queue->waiting.first != NULL || queue->is_closing;
    atomic_store(&queue->turn, wants_more ? TAKEN | WANTED : TAKEN);
    if (work == NULL) {
        queue->group = NULL;
    }
    pthread_mutex_unlock(&queue->lock);
    return work;
}

static void *serve(void *argument) {
    ls__queue *queue = argument;
    ls__thread_enter();
    current = queue;
    for (ls_work *work = wait_for_work(queue); work != NULL; work = wait_for_work(queue)) {
        if (work->run != NULL) {
            work->run(work);
            ls__error_take(&work->error);
            /* First, so that a waiter's next blocking call finds the queue idle. */
            atomic_fetch_and(&queue->turn, ~TAKEN);
        }
        ls__work_finish(work);
    }
    return NULL;
}

bool ls__queue_start(ls__queue *queue) {
    if (queue->group == NULL) {
        ls_error_set(LS_ERR_STATE, "the group has been destroyed");
        return false;
    }
    if (!queue->has_thread) {
        queue->has_thread = ls__thread_start(&queue->thread, serve, queue);
    }
    return queue->has_thread;
}

void ls__queue_append(ls__queue *queue, ls_work *work) {
    ls__work_list_append(&queue->waiting, work);
    atomic_fetch_or(&queue->turn, WANTED);
    pthread_cond_signal(&queue->has_changed);
}

bool ls__queue_push(ls_work *work) {
    ls__queue *queue = work->queue;
    pthread_mutex_lock(&queue->lock);
    bool is_running = ls__queue_start(queue);
    if (is_running) {
        ls__queue_append(queue, work);
    }
    pthread_mutex_unlock(&queue->lock);
    if (!is_running) {
        ls__work_release(work);
    }
    return is_running;
}

bool ls__queue_begin_wait(const ls_work *work) {
    if (current == NULL) {
        return true;
    }
    ls__process_lock();
    const ls_work *link = work;
    while (link != NULL && !atomic_load(&link->is_done) && link->queue != current) {
        link = link->queue->awaited;
    }
    bool is_cycle = link != NULL && !atomic_load(&link->is_done);
    current->awaited = is_cycle ? NULL : work;
    ls__process_unlock();
    return !is_cycle;
}

void ls__queue_end_wait(void) {
    if (current != NULL) {
        ls__process_lock();
        current->awaited = NULL;
        ls__process_unlock();
    }
}

bool ls__queue_take_turn(ls__queue *queue) {
    int idle = 0;
    if (atomic_compare_exchange_strong(&queue->turn, &idle, TAKEN)) {
        return true;
    }
    if (current == queue) {
        queue->inner_turns++;
        return true;
    }
    ls_work *ticket = ls__work_new(queue);
    if (ticket == NULL) {
        return false;
    }
    bool has_turn = false;
    if (ls__queue_begin_wait(ticket)) {
        has_turn = ls__queue_push(ticket) && ls__work_await(ticket, INFINITY);
        ls__queue_end_wait();
    } else {
        ls_error_set(LS_ERR_DEADLOCK,
                     "deadlock: callbacks of two groups each call on the other's group");
        ls__work_finish(ticket);
    }
    ls__work_release(ticket);
    return has_turn;
}

void ls__queue_end_turn(ls__queue *queue) {
    if (queue->inner_turns > 0) {
        queue->inner_turns--;
    } else if (atomic_fetch_and(&queue->turn, ~TAKEN) != TAKEN) {
        pthread_mutex_lock(&queue->lock);
        pthread_cond_signal(&queue->has_changed);
        pthread_mutex_unlock(&queue->lock);
    }
}

void ls__queue_close(ls__queue *queue) {
    pthread_mutex_lock(&queue->lock);
    queue->is_closing = true;
    atomic_fetch_or(&queue->turn, WANTED);
    bool has_thread = queue->has_thread;
    if (!has_thread) {
        queue->group = NULL;
    }
    pthread_mutex_unlock(&queue->lock);
    if (has_thread) {
        pthread_cond_signal(&queue->has_changed);
        pthread_join(queue->thread, NULL);
    }
}
