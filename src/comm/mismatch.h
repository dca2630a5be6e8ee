/* Finding out how ranks disagree, after their prints have shown that they do. */
#ifndef LS_COMM_MISMATCH_H
#define LS_COMM_MISMATCH_H

#include "comm/link.h"

/* Collective. Returns LS__DISAGREED with an LS_ERR_MISMATCH whose text is the same on every rank,
 * or LS__FAILED with no error. `reason` says why this rank refused the call, or is "". */
ls__outcome ls__explain_mismatch(ls__link *link, const ls__comm_op *op, const char *reason);

#endif
