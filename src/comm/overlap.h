/* Refusing buffers that overlap, since the result would depend on timing. */
#ifndef LS_COMM_OVERLAP_H
#define LS_COMM_OVERLAP_H

#include "comm/op.h"

bool ls__pieces_overlap(ls__piece a, ls__piece b);

bool ls__overlap_check(const char *name, const ls__comm_op *op);

#endif
