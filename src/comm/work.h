/* Asynchronous calls. Each group that makes any has a progress thread, which runs them in order,
 * so a group that waits for a slow peer holds up no other group. */
#ifndef LS_COMM_WORK_H
#define LS_COMM_WORK_H

#include "comm/transport.h"

typedef struct ls__queue ls__queue;

ls__queue *ls__queue_new(ls__transport *transport);

/* The handle belongs to the caller, and may outlive the queue. Returns NULL on failure. */
ls_work *ls__queue_push(ls__queue *queue, ls__collective collective, const ls__request *request);

/* These wait until every call has ended, which the calls' deadlines bound. They take NULL. */
void ls__queue_drain(ls__queue *queue);
void ls__queue_destroy(ls__queue *queue);

#endif
