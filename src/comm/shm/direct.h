/* Ops on memory from ls_group_alloc, which every rank can read and write where it lies. */
#ifndef LS_COMM_SHM_DIRECT_H
#define LS_COMM_SHM_DIRECT_H

#include "comm/shm/segment.h"

/* The link's `share`. */
bool ls__direct_share(ls__link *link, ls__region *region);

/* The place of this rank's buffer, for its print, and the region that holds it. 0 if the op is to
 * be staged. */
int64_t ls__direct_place(const ls__shm *shm, const ls__comm_op *op, ls__region *region);

/* Whether all ranks' places are in that region. If so, they all find so. */
bool ls__direct_is_possible(const ls__shm *shm, const ls__region *region);

/* After the op's first meeting. False if the group fails. */
bool ls__direct_finish(ls__shm *shm, const ls__comm_op *op, const ls__region *region);

#endif
