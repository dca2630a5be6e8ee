/* A rank's environment. */
#ifndef LS_LAUNCH_VARIABLES_H
#define LS_LAUNCH_VARIABLES_H

#include "launch/attempt.h"

/* Our own environment with the job's variables put over it, or NULL with an error. */
char **ls__variables_make(const ls__attempt *attempt, int rank);
void ls__variables_free(char **variables);

/* A TCP port that nothing on this host uses just now. */
int ls__free_port(void);

#endif
