/* Waiting for the other ranks, and finding out why they do not come. */
#ifndef LS_COMM_SHM_MEET_H
#define LS_COMM_SHM_MEET_H

#include "comm/shm/segment.h"

/* Enters the next meeting, and waits until every rank has. Returns false, with an error and the
 * group failed, if a rank fails, dies or leaves first, or after the request's timeout. */
bool ls__shm_meet(ls__shm *shm, const ls__request *request);

/* Fails the group for every rank, unless an earlier cause stands. */
void ls__shm_fail(ls__shm *shm, int culprit, ls_status code, const char *message);

/* False, with the first cause as this thread's error, once the group has failed. */
bool ls__shm_is_healthy(const ls__shm *shm);

/* Makes sleeping ranks look at the segment again. */
void ls__shm_wake(ls__shm *shm);

#endif
