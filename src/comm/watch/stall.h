/* What this process is waiting for, and whether it is stuck: able to do nothing until one of those
 * waits ends. Both stand on its page, for its peers and `lockstep status` to read. */
#ifndef LS_COMM_WATCH_STALL_H
#define LS_COMM_WATCH_STALL_H

#include "comm/recorder/page.h"

/* A thread that has been in one of the library's waits for some time. */
typedef struct ls__sleeper {
    int thread_id;    /* 0 until it is parked */
    double looked_at; /* it has found its condition false since then */
    struct ls__sleeper *next;
} ls__sleeper;

/* Call again at each patrol. */
void ls__stall_park(ls__sleeper *sleeper, double looked_at);
void ls__stall_unpark(ls__sleeper *sleeper);

enum { LS__NOT_SHOWN = 0 };

/* Puts a wait on the page, or updates it. `*slot` starts as LS__NOT_SHOWN. */
void ls__stall_show(int *slot, const ls__wait_entry *entry);
void ls__stall_hide(int *slot);

/* Looks at the process's other threads, and updates the page on whether it is stuck. */
void ls__stall_take_census(void);

#endif
