/* The ranks of one attempt and all that they start, and making sure that none of it outlives them.
 *
 * A process is of the family if it is in a rank's session, or if it left that session but started
 * with the attempt's LOCKSTEP_JOB in its environment. */
#ifndef LS_LAUNCH_FAMILY_H
#define LS_LAUNCH_FAMILY_H

#include <lockstep/base.h>

#include <sys/types.h>

typedef struct ls__family ls__family;

/* Starts a guardian process, which kills the family if this process dies. NULL with an error. */
ls__family *ls__family_new(const char *job_key);

/* A rank must stay unreaped until ls__family_end, so that its id cannot pass to a stranger. */
void ls__family_add_rank(ls__family *family, pid_t pid);

/* Sends a signal to the ranks' process groups. */
void ls__family_signal(const ls__family *family, int signal_number);

/* Whether any process in those groups is still running. */
bool ls__family_groups_are_alive(const ls__family *family);

/* Kills whatever is left, and the guardian, and frees the family. Takes NULL. */
void ls__family_end(ls__family *family);

#endif
