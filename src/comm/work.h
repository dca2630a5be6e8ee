/* Work handles, and the queues that run them.
 *
 * A group's collectives take turns in the order in which they were started. A blocking call takes
 * its turn on the caller's thread. The rest, and all callbacks, run on the queue's own thread, so a
 * group that waits for a slow peer holds up no other group. */
#ifndef LS_COMM_WORK_H
#define LS_COMM_WORK_H

#include <pthread.h>

#include "comm/group.h"

/* First in, first out, through ls_work.next. */
typedef struct ls__work_list {
    ls_work *first;
    ls_work *last;
} ls__work_list;

struct ls__queue {
    atomic_int references; /* the group's, and one for each work */
    int fork_depth;
    bool is_ordered; /* a callback takes its place when it is attached, not when it can run */

    /* Whether someone has the turn, and whether the thread wants it. A blocking call on an idle
     * queue takes and ends its turn here alone, with no lock. */
    atomic_int turn;
    int inner_turns; /* that a callback has taken within its own */

    pthread_mutex_t lock;
    pthread_cond_t has_changed;
    ls_group *group; /* NULL once closed */
    ls__work_list waiting;
    bool is_closing;
    bool has_thread;
    pthread_t thread;

    /* Only the queue's thread touches these. */
    ls__work_list deferred; /* callbacks that the running one has attached */
    ls__error chain_error;

    const ls_work *awaited; /* by the running callback; under the process's lock */
};

struct ls_work {
    atomic_int references; /* the caller's, and that of whoever will finish it */
    ls__queue *queue;      /* that runs it, or for a message its callbacks */
    ls_work *next;
    ls__work_list followers; /* callbacks that join an unordered queue when this ends */
    bool is_deferred;

    /* What the queue's thread does with it. If NULL, it hands the turn to the work's waiter. */
    void (*run)(ls_work *work);
    ls__comm_op op;
    uint64_t record;
    ls_work *parent;
    ls_work_callback callback;
    void *user;

    atomic_bool is_done;
    ls__bell bell;
    int source;
    ls__error error; /* these two are valid once it is done */
};

void ls__work_list_append(ls__work_list *list, ls_work *work);
ls_work *ls__work_list_take(ls__work_list *list);

/* With both references. NULL on failure. */
ls_work *ls__work_new(ls__queue *queue);
void ls__work_release(ls_work *work);

/* One that has ended with the thread's error, which it takes. */
ls_work *ls__work_new_done(ls__queue *queue);

/* Marks it done, wakes its waiters, queues its followers and drops the finisher's reference. */
void ls__work_finish(ls_work *work);

/* Waits until it is done or the time `end_by`, and returns whether it is done. */
bool ls__work_await(ls_work *work, double end_by);

/* In queue.c. */

ls__queue *ls__queue_new(ls_group *group, bool is_ordered);
void ls__queue_release(ls__queue *queue);

/* Runs what is waiting, ends the thread and lets go of the group. */
void ls__queue_close(ls__queue *queue);

/* Whether this thread is the queue's, and so is inside one of its callbacks. */
bool ls__queue_is_current(const ls__queue *queue);

/* Under the queue's lock. False, with an error, if the queue is closed or gets no thread. */
bool ls__queue_start(ls__queue *queue);

/* Under the lock of a queue that has started. */
void ls__queue_append(ls__queue *queue, ls_work *work);

/* Hands the work to the thread. On failure, drops the finisher's reference. */
bool ls__queue_push(ls_work *work);

/* Brackets a wait for work that a queue runs. False if this thread is a callback's that the work
 * is itself waiting for, through any number of groups. No deadline would end such a wait. */
bool ls__queue_begin_wait(const ls_work *work);
void ls__queue_end_wait(void);

/* Waits until all that was started before has ended. False, with an error, if that cannot be. */
bool ls__queue_take_turn(ls__queue *queue);
void ls__queue_end_turn(ls__queue *queue);

/* In callback.c. Runs deferred callbacks until `work` is done, and returns whether it is. */
bool ls__run_deferred(ls__queue *queue, const ls_work *work);

#endif
