/* The thread's coalescing scope. */
#ifndef LS_COMM_COALESCE_H
#define LS_COMM_COALESCE_H

#include "comm/request.h"

bool ls__coalesce_is_open(const ls_group *group);

/* Notes a sealed request for later, or if an error is pending, that the scope is to be refused. */
void ls__coalesce_add(ls__request *request);

/* Drops a scope that has been left open, with an error. */
void ls__coalesce_abandon(void);

#endif
