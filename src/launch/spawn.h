/* Starting one rank. */
#ifndef LS_LAUNCH_SPAWN_H
#define LS_LAUNCH_SPAWN_H

#include <signal.h>
#include <sys/types.h>

typedef struct ls__spawn_plan {
    char *const *argv; /* argv[0] is looked up in PATH unless it has a slash */
    int size;
    const char *job_key;
    int board_fd;
    sigset_t signal_mask; /* that the rank starts with */
} ls__spawn_plan;

/* Starts `rank` as the leader of a new session, so that a signal to -pid reaches its children too.
 * Returns once the program is running, or -1 with an error if it cannot be run. */
pid_t ls__spawn(const ls__spawn_plan *plan, int rank);

#endif
