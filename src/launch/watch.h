/* Watching an attempt's ranks, passing signals on, and ending the ranks together. */
#ifndef LS_LAUNCH_WATCH_H
#define LS_LAUNCH_WATCH_H

#include "launch/attempt.h"
#include "launch/relay.h"

/* The signals that the calls below expect to be blocked. */
sigset_t ls__signals_to_watch(void);

/* Returns once all the ranks have ended. They stay unreaped. */
void ls__watch_ranks(ls__attempt *attempt);

/* After the family has ended: gives the relay, if any, time to show the last lines. */
void ls__watch_relay(ls__attempt *attempt, ls__relay *relay);

#endif
