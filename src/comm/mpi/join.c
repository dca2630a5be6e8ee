#include "comm/mpi/join.h"

#include <stdlib.h>

#include "base/error.h"
#include "base/options.h"
#include "comm/mpi/lifetime.h"
#include "comm/roster.h"
#include "comm/speaker.h"

/* A process has one MPI, so it has one module. */
static const ls__mpi_module *_Atomic loaded;

static void *open_connection(void *context, const ls_transport_group *group) {
    void *connection = NULL;
    int absent = -1;
    const char *fault = loaded->open(context, group, &connection, &absent);
    if (absent >= 0) {
        ls_error_set(LS_ERR_TIMEOUT, "rank %d did not join a new group within %g s",
                     group->first_ranks[absent], group->timeout);
    } else if (fault != NULL) {
        ls_error_set(LS_ERR_SYSTEM, "cannot make a group over MPI: %s", fault);
    }
    return connection;
}

static ls_transfer_state advance(void *connection, ls_transfer *transfer) {
    ls_transfer_state state = loaded->advance(connection, transfer);
    const char *fault = state == LS_TRANSFER_BROKEN ? loaded->fault() : NULL;
    if (fault != NULL) {
        ls_error_set(LS_ERR_STATE, "%s", fault);
    }
    return state;
}

/* Also loads the module. 0, with an error, if either fails. */
static double read_timeout(const char *op, const ls_group_opts *opts) {
    ls__roster trial;
    ls_group_opts own = LS_DEFAULTS(ls_group_opts);
    ls__options_read(op, &own, opts);
    own.job_ranks = NULL;
    ls__roster_init(&trial, op, 0, 1, &own);
    free(trial.members);
    if (ls_ok() && loaded == NULL) {
        loaded = ls__mpi_load();
    }
    return ls_ok() ? trial.timeout : 0;
}

/* `launch` is given for the whole job, and `communicator` for a part of it. */
static ls_group *join(const ls__mpi_launch *launch, const int *communicator, double timeout,
                      const ls_group_opts *opts) {
    ls_transport transport = *LS_OPTS(ls_transport, .name = "MPI", .open = open_connection,
                                      .advance = advance, .close = loaded->close);
    int rank = 0;
    int size = 0;
    const char *fault = loaded->attach(communicator, timeout, &transport.context, &rank, &size);
    if (fault != NULL) {
        ls_error_set(LS_ERR_STATE, "cannot make a group over MPI: %s", fault);
    } else if (launch != NULL && size != launch->size) {
        ls_error_set(LS_ERR_UNSUPPORTED,
                     "%s is %d, but MPI sees %d: the launcher and this MPI do not belong together; "
                     "see LOCKSTEP_MPI, and srun's --mpi",
                     launch->variable, launch->size, size);
    } else if (launch != NULL) {
        ls__error_set_rank(rank);
        ls__speaker_join(rank);
    }
    return ls_ok() ? ls_group_from_transport(&transport, rank, size, opts) : NULL;
}

ls_group *ls__group_from_mpi_launch(ls__mpi_launch launch, const ls_group_opts *opts) {
    double timeout = read_timeout("group_from_env", opts);
    return timeout > 0 && ls__mpi_start(loaded, timeout) ? join(&launch, NULL, timeout, opts)
                                                         : NULL;
}

ls_group *ls_group_from_mpi(int communicator, const ls_group_opts *opts) {
    double timeout = read_timeout("group_from_mpi", opts);
    if (timeout > 0 && !loaded->is_started()) {
        ls_error_set(LS_ERR_STATE, "group_from_mpi: the program has not initialised MPI");
    }
    return ls_ok() ? join(NULL, &communicator, timeout, opts) : NULL;
}
