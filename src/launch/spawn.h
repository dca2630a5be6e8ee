/* Starting one rank. */
#ifndef LS_LAUNCH_SPAWN_H
#define LS_LAUNCH_SPAWN_H

#include "launch/attempt.h"

/* Starts `rank` as the leader of a new session, so that a signal to -pid reaches its children too.
 * Returns once the program is running, or -1 with an error if it cannot be run. Either way,
 * `sources` receives what the relay should read, or -1. */
pid_t ls__spawn(const ls__attempt *attempt, int rank, int sources[LS__STREAMS]);

#endif
