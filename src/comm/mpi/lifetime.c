/* MPI_Init and MPI_Finalize wait for all ranks with no deadline, and must be called by one and the
 * same thread. So a thread of their own calls them, and the program waits for that thread. */
#include "comm/mpi/lifetime.h"

#include <stdlib.h>
#include <sys/prctl.h>

#include "base/clock.h"
#include "base/fork.h"
#include "comm/group.h"
#include "comm/process.h"

typedef enum phase { UNSTARTED, STARTING, RUNNING, FINISHING, FINISHED } phase;

static struct {
    pthread_mutex_t lock;
    pthread_cond_t has_changed;
    const ls__mpi_module *module;
    phase phase;
    const char *fault;
    int fork_depth;
} owner = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};

static void enter_phase(phase next) {
    owner.phase = next;
    pthread_cond_broadcast(&owner.has_changed);
}

/* Under the lock. Returns whether that phase has come. */
static bool wait_for_phase(phase wanted, double seconds) {
    struct timespec deadline = ls__timespec(ls__now() + seconds);
    int failure = 0;
    while (owner.phase < wanted && failure == 0) {
        failure =
            pthread_cond_clockwait(&owner.has_changed, &owner.lock, CLOCK_MONOTONIC, &deadline);
    }
    return owner.phase >= wanted;
}

static void *own_mpi(void *unused) {
    (void)unused;
    prctl(PR_SET_NAME, LS__MPI_THREAD_NAME);
    const char *fault = owner.module->start();
    pthread_mutex_lock(&owner.lock);
    owner.fault = fault;
    enter_phase(RUNNING);
    while (owner.phase != FINISHING) {
        pthread_cond_wait(&owner.has_changed, &owner.lock);
    }
    pthread_mutex_unlock(&owner.lock);
    owner.module->finish();
    pthread_mutex_lock(&owner.lock);
    enter_phase(FINISHED);
    pthread_mutex_unlock(&owner.lock);
    return NULL;
}

/* Runs before the library's destructor, so the groups have to be left here. */
static void end_mpi(int status, void *unused) {
    (void)unused;
    if (owner.fork_depth != ls__fork_depth()) {
        return;
    }
    ls__groups_leave();
    pthread_mutex_lock(&owner.lock);
    if (status == 0) {
        /* Others may have hours of work left, and going early would end them. Any of them that
         * still needs this rank has heard that it has left. */
        enter_phase(FINISHING);
        wait_for_phase(FINISHED, LS__MAX_TIMEOUT);
    }
    pthread_mutex_unlock(&owner.lock);
}

bool ls__mpi_start(const ls__mpi_module *module, double timeout) {
    pthread_mutex_lock(&owner.lock);
    pthread_t thread;
    bool is_first = owner.phase == UNSTARTED;
    if (is_first && !module->is_started()) {
        owner.module = module;
        owner.fork_depth = ls__fork_depth();
        if (ls__thread_start(&thread, own_mpi, NULL)) {
            pthread_detach(thread);
            owner.phase = STARTING;
        }
    }
    if (owner.phase != UNSTARTED && !wait_for_phase(RUNNING, timeout)) {
        ls_error_set(LS_ERR_TIMEOUT,
                     "MPI did not start within %g s; has every rank called ls_group_from_env?",
                     timeout);
    } else if (owner.fault != NULL) {
        ls_error_set(LS_ERR_SYSTEM, "%s", owner.fault);
    } else if (owner.phase == RUNNING && is_first) {
        on_exit(end_mpi, NULL);
    }
    pthread_mutex_unlock(&owner.lock);
    return ls_ok();
}
