/* Process groups and their collectives.
 *
 * Every call is checked. Before any output changes, the ranks compare what they were asked to do:
 * the operation, element type, shape, root, reduction and label. There are two kinds of failure.
 *
 *   LS_ERR_MISMATCH              Every rank gets the same table of who called what. Outputs are
 *                                untouched, and the group is usable after ls_error_clear.
 *   LS_ERR_PEER, LS_ERR_TIMEOUT  A rank failed, died, left or missed the deadline. Outputs are
 *                                undefined, and later calls fail at once with the first cause.
 *
 * A rank that calls a collective, destroys a group or exits while an error is pending tells its
 * peers that error, so they report the cause and do not wait.
 *
 * Sums run in rank order, in float32 for 16-bit types, so all ranks get the same bits whatever the
 * message size or timing. One thread at a time may start calls on a group. */
#ifndef LOCKSTEP_COMM_H
#define LOCKSTEP_COMM_H

#include <lockstep/base.h>
#include <lockstep/comm/store.h>

LS_BEGIN_DECLS

typedef struct ls_group ls_group;
typedef struct ls_work ls_work;

typedef struct ls_group_opts {
    size_t size;
    /* Seconds that a call waits for the other ranks. 0 means LOCKSTEP_TIMEOUT, or else 1800. */
    double timeout;
} ls_group_opts;
#define ls_group_opts_defaults .timeout = 0

/* Joins the ranks that `lockstep run` or `torchrun --no-python` started on this host, at most 256.
 * With no launcher, the group is this process alone. Returns NULL on failure. */
ls_group *ls_group_from_env(const ls_group_opts *opts);

/* A new group of the same ranks, whose calls never pair with those of `group`. Collective.
 * `name` appears in messages. */
ls_group *ls_group_duplicate(ls_group *group, const char *name);

/* Finishes the calls that were started, then leaves the group. Not collective. Takes NULL. */
void ls_group_destroy(ls_group *group);

/* Makes the group fail on every rank, with `reason`. Any thread may call this. */
void ls_group_abort(ls_group *group, const char *reason);

/* For NULL, as after a failed ls_group_from_env, these are 0 and 1. */
int ls_group_rank(const ls_group *group);
int ls_group_size(const ls_group *group);

/* Contiguous memory and what it holds. */
typedef struct ls_buffer {
    void *data;
    ls_dtype dtype;
    ls_shape shape;
} ls_buffer;

/* A buffer of one dimension. */
ls_buffer ls_buffer_of(void *data, ls_dtype dtype, int64_t count);

/* Integers wrap. On bool, sum and max are "or", product and min are "and". NaN spreads. */
typedef enum ls_reduction {
    LS_SUM,
    LS_MEAN, /* floating types only; see `weight` below */
    LS_PRODUCT,
    LS_MIN,
    LS_MAX
} ls_reduction;

typedef struct ls_call_opts {
    size_t size;
    /* Says what the call is for, such as "step 12, loss". Ranks must give the same text. */
    const char *label;
    /* Seconds that this call waits for the other ranks. 0 means the group's timeout. */
    double timeout;
    /* This rank's weight in LS_MEAN, such as its count of samples. The values of a rank of weight
     * 0 are ignored, NaN included. If all weights are 0, the ranks count equally. */
    double weight;
    /* If set, the call returns at once and a handle is stored here, or NULL on failure. Leave the
     * buffer alone until ls_work_wait returns. Calls on one group run in the order started. */
    ls_work **work;
} ls_call_opts;
#define ls_call_opts_defaults .label = NULL, .timeout = 0, .weight = 1, .work = NULL

/* Replaces the buffer on every rank with the reduction of all the ranks' buffers. */
ls_status ls_all_reduce(ls_group *group, ls_buffer buffer, ls_reduction reduction,
                        const ls_call_opts *opts);

/* Copies the buffer of rank `root` to every other rank. */
ls_status ls_broadcast(ls_group *group, ls_buffer buffer, int root, const ls_call_opts *opts);

/* Returns once every rank has called it. */
ls_status ls_barrier(ls_group *group, const ls_call_opts *opts);

/* Whether the call has ended, well or badly. Never blocks. */
bool ls_work_is_done(ls_work *work);

/* Waits for the call to end, which its deadline bounds, and makes its error this thread's. It
 * waits even while an error is pending, so that the buffer is safe to free afterwards. */
ls_status ls_work_wait(ls_work *work);

/* Waits for the call to end, drops its error and frees the handle. Takes NULL. */
void ls_work_destroy(ls_work *work);

LS_END_DECLS

#endif
