/* What all the groups of a process share: one lock, their threads' manners and their descriptors.
 */
#ifndef LS_COMM_PROCESS_H
#define LS_COMM_PROCESS_H

#include <pthread.h>
#include <stdbool.h>

/* Guards the few process-wide tables. No other lock is taken, and no hook called, while it is held.
 * A fork waits for it. */
void ls__process_lock(void);
void ls__process_unlock(void);

#define LS__THREAD_NAME "lockstep-comm"

/* Of the thread that starts MPI, and so of those that MPI starts. None of them calls on a group. */
#define LS__MPI_THREAD_NAME "lockstep-mpi"

/* Starts a thread of the library. It blocks every signal, so the program's handlers run elsewhere.
 */
bool ls__thread_start(pthread_t *thread, void *(*run)(void *), void *argument);

/* Each of those calls this first. */
void ls__thread_enter(void);
bool ls__thread_is_ours(void);

/* Makes forked children close the descriptor, so that they can neither write to shared memory nor
 * keep it alive. Returns it, or -1 with errno set. */
int ls__descriptor_keep_private(int fd);

/* Closes such a descriptor. Takes -1. */
void ls__descriptor_close(int fd);

/* Gives pages to a run of a memory file, so that a shortage is an error now and not a SIGBUS later.
 * `purpose` ends the error's "cannot reserve 1.0 MiB of shared memory for". */
bool ls__descriptor_reserve(int fd, long long offset, long long size, const char *purpose);

#endif
