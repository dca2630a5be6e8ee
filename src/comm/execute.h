/* Running one collective on its group's link, in its turn. */
#ifndef LS_COMM_EXECUTE_H
#define LS_COMM_EXECUTE_H

#include "comm/group.h"

/* Numbers, checks, runs and records a sealed op. `record` is its id if it was recorded as
 * scheduled, else 0. An error that is pending on entry refuses the call: the peers get a mismatch
 * that quotes it, and this rank keeps it. */
void ls__execute(ls_group *group, ls__comm_op *op, uint64_t record);

#endif
