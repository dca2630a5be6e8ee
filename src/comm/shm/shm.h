/* The shared-memory transport, for the ranks of one host. */
#ifndef LS_COMM_SHM_H
#define LS_COMM_SHM_H

#include "comm/transport.h"

/* Connects to the other ranks of `membership`. Returns NULL on failure. */
ls__transport *ls__shm_open(const ls__membership *membership);

#endif
