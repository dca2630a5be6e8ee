/* What a group needs from whatever connects its ranks: shared memory, or a wire over a transport.
 *
 * A link runs ops, one at a time. It carries each rank's ls__print to every other rank, and changes
 * no output unless ls__link_agrees. It leaves arithmetic to ls__reduce and waiting to ls__wait.
 * Apart from that, it moves the bytes of messages. */
#ifndef LS_COMM_LINK_H
#define LS_COMM_LINK_H

#include <stdatomic.h>

#include "base/error.h"
#include "comm/reduce.h"
#include "comm/roster.h"
#include "comm/watch/bell.h"

typedef enum ls__lane { LS__CALL_LANE, LS__MAIL_LANE, LS__NOTICE_LANE } ls__lane;

typedef enum ls__outcome { LS__DONE, LS__DISAGREED, LS__FAILED } ls__outcome;

/* Why a group can no longer be used. */
typedef struct ls__failure {
    ls__error error;
    int culprit;         /* by its rank in the group, like the next */
    bool is_printed;     /* the culprit has reported its error itself */
    ls__rank_set absent; /* who died, left or missed the deadline */
} ls__failure;

/* The fate of a rank that went in good order. */
#define LS__LEFT "left the group"

typedef struct ls__link ls__link;

/* Memory from ls_group_alloc: a part for each rank, all of them mapped. */
typedef struct ls__region {
    unsigned char *base;
    int64_t part_size;
    int64_t size;
    int64_t place; /* of `base`, in a numbering that the ranks share; 0 if the memory is private */
} ls__region;

/* The parent of a group that is being made, through which its members can see each other die. */
typedef struct ls__parentage {
    ls__link *link;
    const int *ranks; /* each member's rank in the parent */
    bool heeds_failure;
} ls__parentage;

typedef struct ls__link_table {
    ls__outcome (*run)(ls__link *self, const ls__comm_op *op);

    /* Moves a transfer on, and returns whether it is done. One thread at a time on a lane. */
    bool (*advance)(ls__link *self, ls_transfer *transfer);

    /* Any thread may call the next four. */

    /* "died" and the like if nothing more will come from `rank` on the lane, else NULL. */
    const char *(*fate)(ls__link *self, int rank, ls__lane lane);

    /* The group's first failure, or NULL. On the call lane, it may be withheld until the end of a
     * call that the failed rank had finished. */
    const ls__failure *(*failure)(ls__link *self, ls__lane lane);

    /* Fails the group on every rank. False if an earlier cause stands. */
    bool (*fail)(ls__link *self, const ls__failure *failure);

    /* Tells the peers that this rank will make no more calls, and stops all transfers. */
    void (*leave)(ls__link *self);

    /* Maps `region->size` bytes that all ranks share, and reserves this rank's part. Every rank
     * calls it at the same point. NULL if the link has no shared memory. */
    bool (*share)(ls__link *self, ls__region *region);

    /* Once the roster says where the ranks are, returns the link to use from then on, and destroys
     * this one if that is another. On failure, returns this one with an error. May be NULL. */
    ls__link *(*settle)(ls__link *self);

    /* Connects some of the ranks again, as another group. Returns NULL on failure. */
    ls__link *(*open_child)(const ls__parentage *parent, const ls__roster *roster);

    void (*destroy)(ls__link *self);
} ls__link_table;

/* The first member of each link's state. */
struct ls__link {
    const ls__link_table *table;
    const char *name;
    const ls__roster *roster;
    ls__bell *bells[2]; /* that waiters on the call lane and on the mail lane sleep on */
    bool must_poll;     /* peers do not ring those */
    _Atomic int64_t bytes_received[2]; /* by lane, each counted by one thread at a time */
    atomic_bool has_dumped;
    ls__print *prints; /* by rank, of the op that is running */
    ls__reducer reducer;
};

bool ls__link_init(ls__link *link, const ls__link_table *table, const ls__roster *roster);
void ls__link_release(ls__link *link);

static inline void ls__link_count(ls__link *link, ls__lane lane, int64_t bytes) {
    _Atomic int64_t *total = &link->bytes_received[lane];
    atomic_store_explicit(total, atomic_load_explicit(total, memory_order_relaxed) + bytes,
                          memory_order_relaxed);
}

/* This rank's print, as it is sent. */
ls__print ls__link_print(const ls__comm_op *op);

/* Judges link->prints. If all agree, plans link->reducer and gives the longest piece of any rank.
 */
bool ls__link_agrees(ls__link *link, const ls__comm_op *op, int64_t *longest);

/* Whether the launcher has seen that member end. */
bool ls__link_rank_has_exited(const ls__link *link, int rank);

/* Fails the group, and tells the launcher the cause, unless an earlier one stands. */
void ls__link_fail(ls__link *link, const ls__failure *failure);

/* "rank 3 failed: REASON", with this rank as the culprit. */
ls__failure ls__own_failure(const ls__roster *roster, ls_status code, const char *reason);

/* Ends the message with the culprit's host, if the group spans hosts. */
void ls__failure_add_host(ls__failure *failure, const ls__roster *roster);

/* Fails the group with this rank as the culprit. */
void ls__link_abort(ls__link *link, const char *reason);

/* If the group has failed, makes its first cause this thread's error and returns it. */
const ls__failure *ls__link_report(ls__link *link);

#endif
