/* A group: its members, its transport and its queue of asynchronous calls. */
#ifndef LS_COMM_GROUP_H
#define LS_COMM_GROUP_H

#include "comm/transport.h"
#include "comm/work.h"

/* About eleven days. Every wait has a deadline, so there is no value for "never". */
#define LS__MAX_TIMEOUT 1e6

struct ls_group {
    ls__membership membership;
    ls__transport *transport;
    ls__queue *queue; /* NULL until the first asynchronous call */
    uint64_t calls;
    int fork_depth;
    ls_group *next; /* in the list of this process's groups */
};

/* Takes over `transport`, which may be NULL after a failure. */
ls_group *ls__group_new(const ls__membership *membership, ls__transport *transport);

/* Whether this is a forked child of the process that joined the group. */
bool ls__group_is_inherited(const ls_group *group);

/* If an error is pending, makes every group of this process fail with it. */
void ls__groups_tell_failure(void);

#endif
