#include "comm/work.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/error.h"
#include "base/fork.h"

struct ls__queue {
    ls__transport *transport;
    pthread_t thread;
    int fork_depth;
    atomic_int references; /* the group's, and one for each handle */

    pthread_mutex_t lock;
    pthread_cond_t has_work;
    pthread_cond_t has_finished;
    ls_work *first; /* stays in the list while it runs */
    ls_work *last;
    bool closing;
};

struct ls_work {
    ls__queue *queue;
    ls__collective collective;
    ls__request request;
    ls_work *next;
    atomic_bool done;
    ls__error error; /* valid once done */
};

static void *serve(void *argument) {
    ls__queue *queue = argument;
    pthread_mutex_lock(&queue->lock);
    while (queue->first != NULL || !queue->closing) {
        ls_work *work = queue->first;
        if (work == NULL) {
            pthread_cond_wait(&queue->has_work, &queue->lock);
            continue;
        }
        pthread_mutex_unlock(&queue->lock);
        work->collective(queue->transport, &work->request);
        ls__error_take(&work->error);
        pthread_mutex_lock(&queue->lock);
        queue->first = work->next;
        atomic_store(&work->done, true);
        pthread_cond_broadcast(&queue->has_finished);
    }
    pthread_mutex_unlock(&queue->lock);
    return NULL;
}

/* The thread starts with every signal blocked, so that the program's handlers run elsewhere. */
static int start_thread(ls__queue *queue) {
    sigset_t all;
    sigset_t previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    int failure = pthread_create(&queue->thread, NULL, serve, queue);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    return failure;
}

static void release_queue(ls__queue *queue) {
    if (atomic_fetch_sub(&queue->references, 1) == 1) {
        pthread_cond_destroy(&queue->has_finished);
        pthread_cond_destroy(&queue->has_work);
        pthread_mutex_destroy(&queue->lock);
        free(queue);
    }
}

ls__queue *ls__queue_new(ls__transport *transport) {
    ls__queue *queue = ls__alloc(1, sizeof *queue);
    if (queue == NULL) {
        return NULL;
    }
    queue->transport = transport;
    queue->fork_depth = ls__fork_depth();
    atomic_init(&queue->references, 1);
    pthread_mutex_init(&queue->lock, NULL);
    pthread_cond_init(&queue->has_work, NULL);
    pthread_cond_init(&queue->has_finished, NULL);
    int failure = start_thread(queue);
    if (failure != 0) {
        errno = failure;
        ls__error_errno("cannot start a group's progress thread");
        release_queue(queue);
        return NULL;
    }
    return queue;
}

ls_work *ls__queue_push(ls__queue *queue, ls__collective collective, const ls__request *request) {
    ls_work *work = ls__alloc(1, sizeof *work);
    if (work == NULL) {
        return NULL;
    }
    work->queue = queue;
    work->collective = collective;
    work->request = *request;
    atomic_fetch_add(&queue->references, 1);
    pthread_mutex_lock(&queue->lock);
    if (queue->first == NULL) {
        queue->first = work;
    } else {
        queue->last->next = work;
    }
    queue->last = work;
    pthread_mutex_unlock(&queue->lock);
    pthread_cond_signal(&queue->has_work);
    return work;
}

void ls__queue_drain(ls__queue *queue) {
    if (queue == NULL) {
        return;
    }
    pthread_mutex_lock(&queue->lock);
    while (queue->first != NULL) {
        pthread_cond_wait(&queue->has_finished, &queue->lock);
    }
    pthread_mutex_unlock(&queue->lock);
}

void ls__queue_destroy(ls__queue *queue) {
    if (queue == NULL) {
        return;
    }
    pthread_mutex_lock(&queue->lock);
    queue->closing = true;
    pthread_mutex_unlock(&queue->lock);
    pthread_cond_signal(&queue->has_work);
    pthread_join(queue->thread, NULL);
    release_queue(queue);
}

bool ls_work_is_done(ls_work *work) {
    return work == NULL || atomic_load(&work->done);
}

/* False in a forked child, which has no progress thread to wait for. */
static bool wait_until_done(ls_work *work) {
    ls__queue *queue = work->queue;
    if (queue->fork_depth != ls__fork_depth()) {
        return false;
    }
    pthread_mutex_lock(&queue->lock);
    while (!atomic_load(&work->done)) {
        pthread_cond_wait(&queue->has_finished, &queue->lock);
    }
    pthread_mutex_unlock(&queue->lock);
    return true;
}

ls_status ls_work_wait(ls_work *work) {
    if (work == NULL) {
        return ls_error_set(LS_ERR_ARGUMENT, "work_wait: the handle is NULL");
    }
    if (!wait_until_done(work)) {
        return ls_error_set(LS_ERR_STATE, "work_wait: a forked child cannot wait for its parent");
    }
    if (ls_ok()) {
        ls__error_restore(&work->error);
    }
    return ls_error_code();
}

void ls_work_destroy(ls_work *work) {
    if (work != NULL && wait_until_done(work)) {
        release_queue(work->queue);
        free(work);
    }
}
