/* Copying the ranks' lines to the console, each whole and after its rank's tag.
 *
 * A process of its own does this. A write to a console can block for ever, and a process, unlike
 * a thread, can be killed in the middle of one. */
#ifndef LS_LAUNCH_RELAY_H
#define LS_LAUNCH_RELAY_H

#include "launch/output.h"

typedef struct ls__relay ls__relay;

/* `sources` has LS__STREAMS descriptors, or -1, for each rank; they are closed here. Returns NULL
 * if there are none, or with an error. */
ls__relay *ls__relay_start(const int *sources, int ranks);

/* Says that no more output will come. Then returns true for as long as the relay has lines left and
 * the console has taken some within the last `patience` seconds. */
bool ls__relay_is_draining(ls__relay *relay, double patience);

/* Ends the relay and frees it. It is an error if output that has no log was lost. Takes NULL. */
void ls__relay_end(ls__relay *relay);

#endif
