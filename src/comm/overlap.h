/* Refusing buffers that overlap, since the result would depend on timing. */
#ifndef LS_COMM_OVERLAP_H
#define LS_COMM_OVERLAP_H

#include "comm/op.h"

bool ls__overlap_check(const char *name, const ls__comm_op *op);

#endif
