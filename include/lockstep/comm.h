/* Process groups and their collectives.
 *
 * Every call is checked. Before any output changes, the ranks compare what they were asked to do:
 * the operation, element type, shapes, root, reduction, scale and label. There are two kinds of
 * failure.
 *
 *   LS_ERR_MISMATCH    Every rank gets the same table of who called what. Outputs are untouched,
 *                      and the group is usable after ls_error_clear.
 *   LS_ERR_PEER,       A rank failed, died or left, a deadline passed, or ranks wait for each other
 *   LS_ERR_TIMEOUT,    in a cycle. Outputs are undefined, and later calls on the group fail at once
 *   LS_ERR_DEADLOCK    with the first cause.
 *
 * A rank that calls a collective or exits while an error is pending, a mismatch included, makes all
 * its groups fail with it, so its peers report the cause and do not wait. ls_group_destroy does so
 * for the one group. Clear an error that you have dealt with.
 *
 * Arguments name a rank by its place in the group. Reports name it by its rank in the job. */
#ifndef LOCKSTEP_COMM_H
#define LOCKSTEP_COMM_H

#include <lockstep/comm/collectives.h>
#include <lockstep/comm/diagnosis.h>
#include <lockstep/comm/group.h>
#include <lockstep/comm/messages.h>
#include <lockstep/comm/store.h>
#include <lockstep/comm/transport.h>
#include <lockstep/comm/values.h>
#include <lockstep/comm/work.h>

#endif
