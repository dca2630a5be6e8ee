/* The memory that a group's ranks share, and one rank's view of it.
 *
 * The segment is an anonymous file, so nothing outlives the job and /dev/shm plays no part. In
 * order, it holds:
 *
 *   the head and a seat for each rank    given pages at once
 *   two slots for each rank              the same; collectives pass through them (meet.h)
 *   a ring for each ordered pair         given pages on first use; messages pass through them
 *   the regions of ls_group_alloc        mapped apart from the rest */
#ifndef LS_COMM_SHM_SEGMENT_H
#define LS_COMM_SHM_SEGMENT_H

#include "comm/link.h"

/* Some processors fetch cache lines in pairs. */
enum { LS__LINE_BYTES = 128 };

/* The flag that peers wait on, the print and a short payload share one cache line, so that the
 * check costs no further trip between cores. */
typedef struct ls__slot {
    _Atomic uint64_t meeting;
    ls__print print;
    unsigned char brief[16];
    unsigned char payload[];
} ls__slot;
_Static_assert(sizeof(ls__slot) == 64, "the head of a slot is one cache line");

typedef enum ls__presence { LS__EXPECTED, LS__PRESENT, LS__GONE } ls__presence;

typedef struct ls__seat {
    _Alignas(LS__LINE_BYTES) atomic_int presence; /* an ls__presence */
    atomic_int core;     /* 1 + the one that it last had to wait on, or 0 */
    ls__failure failure; /* why the group failed, if this rank was the first to know */
    _Alignas(LS__LINE_BYTES) ls__bell mail_bell;
    /* Bytes ever put in, and taken out of, this rank's ring to and from each peer. */
    _Alignas(LS__LINE_BYTES) _Atomic uint64_t written[LS_MAX_LOCAL_RANKS];
    _Atomic uint64_t taken[LS_MAX_LOCAL_RANKS];
} ls__seat;

typedef struct ls__segment {
    atomic_int first_reporter; /* 1 + the rank whose seat holds the first failure, or 0 */
    _Alignas(LS__LINE_BYTES) ls__bell meeting_bell;
    ls__seat seats[];
} ls__segment;

/* Sizes and offsets in bytes, which follow from the number of ranks. */
typedef struct ls__floor_plan {
    int64_t slot_size; /* of a slot's payload */
    int64_t cell_size; /* of the part of it that is for one rank */
    int64_t ring_size;
    int64_t slots;
    int64_t rings;
    int64_t end;
} ls__floor_plan;

typedef struct ls__shm {
    ls__link base;
    int rank;
    int size;
    int fd;
    ls__floor_plan plan;
    ls__segment *segment;
    ls__slot *slots[LS_MAX_LOCAL_RANKS][2];
    uint64_t meetings; /* that this rank has entered */
    int arrived;       /* the ranks below this have entered the latest one */
    int64_t next_region;
    bool has_ring_to[LS_MAX_LOCAL_RANKS];

    /* Ranks may be threads of one process. */
    uint64_t inode;
    int spare_fds[LS_MAX_LOCAL_RANKS];
    int spare_count;
    struct ls__shm *next;
} ls__shm;

ls__floor_plan ls__segment_plan(int ranks);

/* A new anonymous file for the segment of `ranks` ranks, or -1. */
int ls__segment_create(int ranks);

/* Maps shm->fd and takes this rank's seat. Detach even on failure. */
bool ls__segment_attach(ls__shm *shm);
void ls__segment_detach(ls__shm *shm);

/* Whether another rank that has taken its seat has since lost its process. */
bool ls__segment_rank_is_dead(const ls__shm *shm, int rank);

#endif
