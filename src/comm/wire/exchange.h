/* Running ops on a wire, as exchanges between all pairs of ranks at once. */
#ifndef LS_COMM_WIRE_EXCHANGE_H
#define LS_COMM_WIRE_EXCHANGE_H

#include "comm/recorder/page.h"
#include "comm/wire/wire.h"

/* The ranks that take part in an op, whose ranks and pieces are numbered by this list. NULL stands
 * for the whole group. */
typedef const int *ls__team;

/* The memory that reductions need. */
size_t ls__wire_staging_size(int ranks);

/* These return false if the group fails. */

/* Makes sure that all ranks run the same release, before they exchange anything else. */
bool ls__wire_greet(ls__wire *wire);

/* Fills the link's prints. */
bool ls__wire_exchange_prints(ls__wire *wire, const ls__comm_op *op);

/* Moves the payload of an agreed op. For a reduction, the link's reducer must be planned. */
bool ls__wire_move(ls__wire *wire, ls__team team, const ls__comm_op *op, int64_t longest);

/* One round by hand: each pair that is planned, and no other, moves its two pieces. */
void ls__wire_plan_pair(ls__wire *wire, int rank, ls__piece send, ls__piece receive);
bool ls__wire_run_round(ls__wire *wire, const ls__comm_op *op, ls__need need);

#endif
