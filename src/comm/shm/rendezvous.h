/* Handing a group's segment from rank 0 to the others.
 *
 * Rank 0 listens on an abstract Unix socket, named after the user and the group's key. Each other
 * rank connects, says who it is, and receives the segment's descriptor. Both ends check that the
 * other belongs to the same user, so no other user can join or read a job. */
#ifndef LS_COMM_SHM_RENDEZVOUS_H
#define LS_COMM_SHM_RENDEZVOUS_H

#include "comm/shm/segment.h"
#include "comm/shm/shm.h"

/* Sets shm->fd and attaches the segment, within the group's timeout. `parent` and `source` may be
 * NULL. */
bool ls__shm_rendezvous(ls__shm *shm, const ls__parentage *parent, const ls__key_source *source);

#endif
