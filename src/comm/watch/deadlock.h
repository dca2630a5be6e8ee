/* Proving a deadlock among the processes of one host.
 *
 * Each process that finds its waits in a cycle takes a census of its own threads, and writes on its
 * page from when to when it has been stuck. If at some moment all the processes that a wait depends
 * on were stuck, and each has looked again since, none can ever go on. The first to see that writes
 * a verdict on its page, and the others in the cycle take it from there. */
#ifndef LS_COMM_WATCH_DEADLOCK_H
#define LS_COMM_WATCH_DEADLOCK_H

#include "base/error.h"

/* Called at each patrol of a wait that began at `since`. True, with the report, if this process is
 * in a deadlock. */
bool ls__deadlock_find(double since, ls__error *report);

#endif
