/* The memory that a group's ranks share, and one rank's view of it.
 *
 * Ranks advance through numbered *meetings*. To meet, a rank fills its lane's slot for that
 * meeting, raises its lane's counter, and waits for every other counter to get as far. A lane has
 * two slots, for odd and even meetings. A slot filled for meeting m is read between meetings m and
 * m + 1, and is not filled again before its owner has passed m + 1, by when all have read it.
 *
 * The segment is an anonymous file, so nothing outlives the job and /dev/shm plays no part. */
#ifndef LS_COMM_SHM_SEGMENT_H
#define LS_COMM_SHM_SEGMENT_H

#include <stdatomic.h>

#include "base/job.h"
#include "comm/transport.h"

/* Small enough to stay in the second-level cache; larger messages pass through in pieces. */
enum { LS__SLOT_BYTES = 128 * 1024 };

/* Some processors fetch cache lines in pairs. */
enum { LS__LINE_BYTES = 128 };

typedef struct ls__slot {
    ls__call call; /* filled for the first meeting of a call */
    _Alignas(LS__LINE_BYTES) unsigned char payload[LS__SLOT_BYTES];
} ls__slot;

typedef enum ls__presence { LS__EXPECTED, LS__JOINED, LS__LEFT } ls__presence;

/* Written by one rank, read by all. */
typedef struct ls__lane {
    _Alignas(LS__LINE_BYTES) _Atomic uint64_t meetings;
    _Alignas(LS__LINE_BYTES) atomic_int presence; /* an ls__presence */
    atomic_int pid;
    atomic_int failure_state; /* an ls__post_state */
    ls__error failure;        /* why the group failed, if this rank was the first to know */
    ls__slot slots[2];
} ls__lane;

typedef struct ls__segment {
    atomic_int first_reporter; /* 1 + the rank whose lane holds the first failure, or 0 */
    atomic_int sleepers;
    _Atomic uint32_t bell; /* the futex that sleepers wait on */
    ls__lane lanes[];
} ls__segment;

typedef struct ls__shm {
    ls__transport base;
    ls__membership membership;
    int fd;
    ls__segment *segment;
    uint64_t meetings; /* that this rank has entered */
    bool crowded;      /* ranks outnumber cores, so spinning would keep a peer off its core */
} ls__shm;

/* A new anonymous file for the segment of `size` ranks, or -1. */
int ls__segment_create(int size);

/* Maps shm->fd and takes this rank's lane. */
bool ls__segment_attach(ls__shm *shm);
void ls__segment_detach(ls__shm *shm);

/* Whether another rank that has joined has since lost its process. */
bool ls__segment_rank_is_dead(const ls__shm *shm, int rank);

#endif
