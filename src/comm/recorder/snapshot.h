/* What the pages of one job say at one moment. */
#ifndef LS_COMM_RECORDER_SNAPSHOT_H
#define LS_COMM_RECORDER_SNAPSHOT_H

#include "comm/watch/graph.h"

typedef enum ls__condition {
    LS__RUNNING,
    LS__WAITING,
    LS__STOPPED,
    LS__DEAD,   /* it ended while it was in a group */
    LS__EXITED, /* it ended after leaving its groups */
    LS__NOT_JOINED,
    LS__UNSEEN, /* its peers count on it, but it has no page on this host */
    LS__CONDITIONS
} ls__condition;

typedef struct ls__rank_view {
    int rank;
    int pid;
    ls__condition condition;
    double seconds;  /* that it has been where it is, or negative */
    double idle;     /* seconds since any call of its ended */
    char where[512]; /* "in call 7 of ...", "after call 6 of ..." */
    ls__error mismatch;
    ls__error failure;
} ls__rank_view;

typedef struct ls__snapshot {
    int count;            /* of pages */
    ls__rank_view *views; /* by rank */
    ls__waiter *waiters;  /* in the same order; one that has ended has no waits */
    ls__rank_set seen;    /* the ranks of the views */
    ls__rank_set named;   /* those, and all that their groups and waits speak of */
    ls__rank_set joined;  /* those that have been in a group that was complete */
    ls__rank_set in_use;  /* those in a group that a living rank has not left */
} ls__snapshot;

/* Makes room for so many pages. Free it even on failure. */
bool ls__snapshot_begin(ls__snapshot *snapshot, size_t pages);
void ls__snapshot_free(ls__snapshot *snapshot);

/* Pages come in the order of their ranks. */
void ls__snapshot_add(ls__snapshot *snapshot, const ls__page *page, bool is_alive);

/* NULL for a rank with no page. */
const ls__rank_view *ls__snapshot_find(const ls__snapshot *snapshot, int rank);
ls__condition ls__snapshot_condition(const ls__snapshot *snapshot, int rank);

/* Adds the ranks that the wait lists. */
void ls__wait_add_awaited(const ls__wait_entry *wait, ls__rank_set *ranks);

/* Says in words what holds the job up. Uses the waiters' `is_trapped`. */
void ls__snapshot_explain(ls__snapshot *snapshot, FILE *out);

#endif
