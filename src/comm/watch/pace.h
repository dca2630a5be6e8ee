/* How a waiting thread spends the time between two looks at its condition: it spins briefly, then
 * sleeps on a bell, and every 20 ms it is told to patrol, since death rings no bell.
 *
 *     ls__pace pace = ls__pace_begin(bell, spin_seconds);
 *     while (!condition()) {
 *         if (ls__pace_rest(&pace)) {
 *             patrol();
 *         }
 *     }
 *     ls__pace_end(&pace);
 */
#ifndef LS_COMM_WATCH_PACE_H
#define LS_COMM_WATCH_PACE_H

#include "comm/watch/bell.h"
#include "comm/watch/stall.h"

typedef struct ls__pace {
    ls__bell *bell;
    double spin_seconds;
    bool must_poll; /* the bell may not ring, so sleeps are short, and lengthen with the wait */
    double end_by;  /* when the thread will stop waiting of its own accord, or infinity */
    double idle_since;
    double last_patrol;
    int yields;
    uint32_t ticket; /* 0 if none is held */
    ls__sleeper sleeper;
} ls__pace;

ls__pace ls__pace_begin(ls__bell *bell, double spin_seconds);

/* Returns whether a patrol is due. */
bool ls__pace_rest(ls__pace *pace);

/* Says that something has moved, so that it pays to spin again. */
void ls__pace_stir(ls__pace *pace);

void ls__pace_end(ls__pace *pace);

/* When ranks outnumber cores, spinning would keep a peer off its core, so waiters yield instead. */
void ls__pace_set_crowded(void);
bool ls__pace_is_crowded(void);

#endif
