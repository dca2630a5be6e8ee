/* Messages between two ranks, through a ring of bytes for each direction. */
#ifndef LS_COMM_SHM_RING_H
#define LS_COMM_SHM_RING_H

#include "comm/shm/segment.h"

/* The link's `advance`. */
bool ls__ring_advance(ls__link *link, ls_transfer *transfer);

#endif
