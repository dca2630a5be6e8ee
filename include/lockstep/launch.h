/* Starting the ranks of a job on this host, and watching them. */
#ifndef LOCKSTEP_LAUNCH_H
#define LOCKSTEP_LAUNCH_H

#include <lockstep/base.h>

LS_BEGIN_DECLS

typedef struct ls_launch_opts {
    size_t size;
    /* Seconds that the ranks get to end after a signal is passed on, before they are killed. */
    double grace;
    /* If set, receives the signal that ended the job, or 0. */
    int *interruption;
} ls_launch_opts;
#define ls_launch_opts_defaults .grace = 5, .interruption = NULL

/* Runs `ranks` copies (1 to 256) of the program `argv`, a list that ends in NULL, and waits for
 * them. Each gets RANK, WORLD_SIZE, LOCAL_RANK, LOCAL_WORLD_SIZE and what ls_group_from_env needs.
 * Only rank 0 keeps the standard input.
 *
 * Returns LS_OK if all exit with 0. When one fails or dies, the others are ended within a second,
 * and the error gives the first cause. SIGINT, SIGTERM, SIGHUP and SIGQUIT are passed on to the
 * ranks, and end the job with LS_ERR_INTERRUPTED; other threads should block those signals. If the
 * calling thread dies, so do the ranks. */
ls_status ls_launch(int ranks, char *const argv[], const ls_launch_opts *opts);

/* Hands this rank's pending error to its launcher, which reports the job's first cause once, where
 * ls_error_report would print on every rank. False if there is no such launcher or no error. */
bool ls_launch_post_error(void);

LS_END_DECLS

#endif
