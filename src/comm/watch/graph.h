/* Who waits for whom among the processes of one host, and the cycles in that. */
#ifndef LS_COMM_WATCH_GRAPH_H
#define LS_COMM_WATCH_GRAPH_H

#include "comm/recorder/page.h"

typedef struct ls__waiter {
    int pid;
    ls__stall stall;
    bool is_trapped;
} ls__waiter;

/* Index of the process, or -1. */
int ls__graph_find(const ls__waiter *waiters, int count, int pid);

/* Clears `is_trapped` until each process that keeps it has waits, and each of those needs a new
 * call from a process that keeps it too. If none of them can go on by itself, none ever will. */
void ls__graph_trap(ls__waiter *waiters, int count);

/* Follows the waits from a trapped process until they repeat. Appends a line for each step of that
 * cycle to `verdict->text`, the same wherever the walk began, and lists its processes. */
void ls__graph_describe_cycle(const ls__waiter *waiters, int count, int start,
                              ls__verdict *verdict);

#endif
