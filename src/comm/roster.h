/* Who is in a group, and the settings that it was made with. A roster never changes once its group
 * is made, so any thread may read it. */
#ifndef LS_COMM_ROSTER_H
#define LS_COMM_ROSTER_H

#include <lockstep/comm.h>

#include "base/text.h"

/* About eleven days. Every wait has a deadline, so there is no value for "never". */
#define LS__MAX_TIMEOUT 1e6

enum { LS__NAME_BYTES = 64 };

typedef struct ls__roster_entry {
    int job_rank;
    int first_rank;         /* in the group that this one descends from */
    int pid;                /* 0 until the ranks have met */
    bool is_near;           /* on this host, and its pid means the same here */
    uint64_t memory_domain; /* equal for ranks that can share memory; 0 for one that will not */
    char host[LS__NAME_BYTES];
} ls__roster_entry;

typedef struct ls__roster {
    int rank;
    int size;
    uint64_t key;       /* the same on all the group's ranks, and unlike that of any other group */
    bool has_job_ranks; /* the members' job ranks are the launcher's, and not just 0 to size - 1 */
    bool shares_memory;
    bool wants_sites; /* whatever the debug level, since a binding has paid for finding them */
    double timeout;
    double note_every; /* seconds; 0 for never, negative if left to the default */
    ls_debug_level debug;
    char name[LS__NAME_BYTES];
    ls__roster_entry *members;
} ls__roster;

/* Some of the ranks of a group or job. */
typedef struct ls__rank_set {
    uint8_t bits[LS_MAX_RANKS / 8];
} ls__rank_set;

static inline void ls__rank_set_add(ls__rank_set *set, int rank) {
    set->bits[rank / 8] |= (uint8_t)(1U << (rank % 8));
}

static inline bool ls__rank_set_has(const ls__rank_set *set, int rank) {
    return (set->bits[rank / 8] >> (rank % 8) & 1) != 0;
}

/* "rank 3" or "ranks 0-2, 5". A list that is too long ends in "...". */
ls__phrase ls__ranks_phrase(const ls__rank_set *set);

static inline int ls__rank_in_job(const ls__roster *roster, int rank) {
    return roster->members[rank].job_rank;
}

/* The ranks in the job of all the members. */
ls__rank_set ls__roster_job_ranks(const ls__roster *roster);

/* " on node7" for a rank of a group that spans hosts, and else "". */
ls__phrase ls__host_phrase(const ls__roster *roster, int rank);

/* A key that no other group has. */
uint64_t ls__fresh_key(void);

/* Sets up the roster of a group with no parent, from the options and the environment. The members
 * have only their ranks so far. Free roster->members even on failure. */
bool ls__roster_init(ls__roster *roster, const char *op, int rank, int size,
                     const ls_group_opts *given);

/* Reads the options over the defaults in `roster`, and the settings that hold now. */
bool ls__roster_configure(ls__roster *roster, const char *op, const ls_group_opts *opts);

#endif
