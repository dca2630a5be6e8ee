#ifndef LOCKSTEP_CLI_JOB_H
#define LOCKSTEP_CLI_JOB_H

#include <lockstep/launch.h>

/* Runs the ranks of `argv`, prints the first cause of a failure, and returns the exit status. If a
 * signal ended the job, this process ends by that signal too, so that a shell's loop stops. */
int run_job(int ranks, char *const *argv);
int run_job_with(int ranks, char *const *argv, ls_launch_opts opts);

#endif
