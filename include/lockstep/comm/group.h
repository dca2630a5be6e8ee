/* Making groups, asking about them and leaving them.
 *
 * Any thread may use a group, and threads may use different groups at once. The collectives of one
 * group run in the order in which they were started, which must be the same on every rank.
 * A forked child cannot use its parent's groups. */
#ifndef LOCKSTEP_COMM_GROUP_H
#define LOCKSTEP_COMM_GROUP_H

#include <lockstep/comm/store.h>

LS_BEGIN_DECLS

typedef struct ls_group ls_group;

/* The most ranks in a group on shared memory, and in any group. */
enum { LS_MAX_LOCAL_RANKS = 256, LS_MAX_RANKS = 4096 };

typedef struct ls_group_opts {
    size_t size;
    /* Seconds that a call waits for the other ranks, at most a million. 0 means the parent group's,
     * or else LOCKSTEP_TIMEOUT, or else 1800. */
    double timeout;
    /* For reports. Ranks must give the same. NULL means "world", or a name after the parent's. */
    const char *name;
    /* For a group from a store or a transport that is only part of a job: each member's rank in
     * that job. */
    const int *job_ranks;
    /* For a group over MPI or a transport: ranks on one host share memory, and bulk data crosses
     * the transport once for each host. LOCKSTEP_SHARED_MEMORY=0 turns this off too. Subgroups
     * do as their parent does. */
    bool shares_memory;
    /* For ls_group_subset: only the listed ranks make the call. That works even on a parent that
     * has failed, so the survivors of a death can go on. Lists that differ are not caught as a
     * mismatch, but end at the deadline. */
    bool members_only;
} ls_group_opts;
#define ls_group_opts_defaults                                                                     \
    .timeout = 0, .name = NULL, .job_ranks = NULL, .shares_memory = true, .members_only = false

/* Joins the ranks that `lockstep run` or `torchrun --no-python` started on this host, or that
 * `mpirun` or `srun` started on any. With no launcher, the group is this process alone. Like all
 * that make groups, returns NULL on failure.
 *
 * Unless the program has initialised MPI, this does, and finalises it when the program exits. */
ls_group *ls_group_from_env(const ls_group_opts *opts);

/* For a program that uses MPI itself: the ranks of a communicator, given as MPI_Comm_c2f(comm).
 * Collective over it. MPI must run at MPI_THREAD_SERIALIZED or above, and below MPI_THREAD_MULTIPLE
 * the program makes no MPI call while one of the group's is under way. Destroy the group before
 * MPI_Finalize. */
ls_group *ls_group_from_mpi(int communicator, const ls_group_opts *opts);

/* Joins `size` processes or threads of this host that hold the same store, which is needed only
 * during the call. Groups that start at the same time need different prefix views. */
ls_group *ls_group_from_store(ls_store *store, int rank, int size, const ls_group_opts *opts);

/* A new group of the same ranks, whose calls never pair with those of `group`. Collective. */
ls_group *ls_group_duplicate(ls_group *group, const char *name);

/* Ranks of the same `color` form a group, ordered by `key` and then by their rank in `group`.
 * Collective. A negative color joins none.
 *
 * A rank that is left out, here or below, gets a handle whose rank and size are -1, and on which
 * collectives return LS_OK and write nothing. */
ls_group *ls_group_split(ls_group *group, int color, int key, const ls_group_opts *opts);

/* The listed ranks of `group` form a group, in the list's order. Collective: every rank of `group`
 * gives the same list. */
ls_group *ls_group_subset(ls_group *group, const int *ranks, int count, const ls_group_opts *opts);

/* Finishes the calls that were started, cancels receives that no send has matched, and leaves the
 * group. Not collective. Its subgroups, buffers and work handles stay valid. Takes NULL. */
void ls_group_destroy(ls_group *group);

/* Makes the group fail on every rank, with `reason`. */
void ls_group_abort(ls_group *group, const char *reason);

/* If the group has failed, makes the first cause this thread's error. Never blocks. */
ls_status ls_group_check(ls_group *group);

/* For NULL, as after a failed ls_group_from_env, these are 0 and 1. */
int ls_group_rank(const ls_group *group);
int ls_group_size(const ls_group *group);

const char *ls_group_name(const ls_group *group);

/* "shared memory", "MPI" or the name in an ls_transport, or "shared memory and MPI" and the like.
 */
const char *ls_group_transport(const ls_group *group);

/* Between ranks in the group and ranks in the job. -1, with an error, for one who is no member. */
int ls_group_job_rank(const ls_group *group, int rank);
int ls_group_rank_of(const ls_group *group, int job_rank);

typedef enum ls_counter {
    LS_COUNT_COLLECTIVES,   /* begun so far; the same on ranks that are in step */
    LS_COUNT_MESSAGES,      /* sends, receives and batches of them */
    LS_COUNT_BYTES_RECEIVED /* payload from other ranks; with two levels, by the transport alone */
} ls_counter;

int64_t ls_group_count(const ls_group *group, ls_counter counter);

/* `size` zeroed bytes for this rank, aligned to a page. Collective, with the same size on every
 * rank. When all ranks pass buffers from the same call of this function to a collective, ranks on
 * one host read each other's directly, with no copy in between.
 *
 * A forked child does not inherit the memory. After the group has failed, free it and do not reuse
 * it, since a stopped peer may wake and write. */
void *ls_group_alloc(ls_group *group, size_t size);

/* Not collective, and allowed after the group is gone. Takes NULL. */
void ls_group_free(void *memory);

LS_END_DECLS

#endif
