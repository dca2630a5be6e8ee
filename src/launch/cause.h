/* Naming the first cause of a failed attempt. */
#ifndef LS_LAUNCH_CAUSE_H
#define LS_LAUNCH_CAUSE_H

#include "launch/attempt.h"

/* Sets this thread's error, for an attempt in which a rank failed and all have ended. */
void ls__report_first_cause(const ls__attempt *attempt);

#endif
