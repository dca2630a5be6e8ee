#ifndef LOCKSTEP_CLI_JOB_H
#define LOCKSTEP_CLI_JOB_H

/* Runs the ranks of `argv`, prints the first cause of a failure, and returns the exit status. If a
 * signal ended the job, this process ends by that signal too, so that a shell's loop stops. */
int run_job(int ranks, char *const *argv);

#endif
