/* The memory that ls_group_alloc has given out. */
#ifndef LS_COMM_BUFFERS_H
#define LS_COMM_BUFFERS_H

#include "comm/link.h"

/* Finds the shared region of that group whose part for this rank holds all of `memory`. */
bool ls__region_find(const ls__roster *roster, ls__piece memory, ls__region *region);

#endif
