/* Ranks advance through numbered meetings. To meet, a rank fills its slot for that meeting, raises
 * the slot's flag, and waits for every other rank's.
 *
 * A rank has two slots, for odd and even meetings. A slot filled for meeting m is read between
 * meetings m and m + 1, and is not filled again before its owner has passed m + 1, by when all have
 * read it. The flags are sequentially consistent, which orders the payloads on Arm too. */
#ifndef LS_COMM_SHM_MEET_H
#define LS_COMM_SHM_MEET_H

#include "comm/shm/segment.h"

/* The slot that this rank fills for its next meeting. */
static inline ls__slot *ls__shm_outgoing(const ls__shm *shm) {
    return shm->slots[shm->rank][(shm->meetings + 1) % 2];
}

/* What `rank` brought to the meeting that has just ended. */
static inline ls__slot *ls__shm_incoming(const ls__shm *shm, int rank) {
    return shm->slots[rank][shm->meetings % 2];
}

/* Enters the next meeting, and waits until every rank has. False if the group fails first. */
bool ls__shm_meet(ls__shm *shm, const ls__comm_op *op);

#endif
