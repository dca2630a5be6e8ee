/* Ops on private memory, which pass through the slots a window at a time. */
#ifndef LS_COMM_SHM_STAGED_H
#define LS_COMM_SHM_STAGED_H

#include "comm/shm/segment.h"

/* Fills the outgoing slot for the op's first meeting. */
void ls__staged_begin(ls__shm *shm, const ls__comm_op *op);

/* Does the rest, once that meeting has ended in agreement. False if the group fails. */
bool ls__staged_finish(ls__shm *shm, const ls__comm_op *op, int64_t longest);

#endif
