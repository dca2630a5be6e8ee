/* Small jobs that go wrong, each in its own way, and how tests start and watch them. */
#ifndef TESTS_SUPPORT_MISHAPS_H
#define TESTS_SUPPORT_MISHAPS_H

#include "support/jobs.h"

/* The whole of a rank's main. Once it has joined, a rank writes its pid to the file pidRANK. */
int run_mishap(const char *name);

/* Call first in a test program that starts mishaps, so that its surroundings cannot change them. */
void prepare_for_mishaps(void);

/* Starts a job under `lockstep run`, after the shell's `variables`, and returns the launcher. It
 * dumps to the folder "dumps" and prints to job.txt. No rank is ended for another's failure. */
pid_t start_mishap(const char *variables, int ranks, const char *name);

/* The same for a job that ends by itself. Returns its exit status. */
int finish_mishap(const char *variables, int ranks, const char *name);

void end_mishap(pid_t launcher);
pid_t pid_of_mishap_rank(int rank);

/* Asks `lockstep status` until it says `fragment`, and fails the test if it never does. */
command_result await_status(pid_t pid, const char *fragment);

/* A test that also ends the job that it started, should it fail half way. */
#define MISHAP_TEST(function) cmocka_unit_test_setup_teardown(function, enter_test, leave_mishap)
int leave_mishap(void **state);

#endif
