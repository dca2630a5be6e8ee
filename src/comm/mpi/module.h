/* What the library needs from MPI. MPI's implementations differ in their binary interfaces, so this
 * is a module, built once for each of them and loaded at run time. It calls nothing in the library.
 *
 * Functions that return a text return NULL if all is well, and else what is wrong. */
#ifndef LS_COMM_MPI_MODULE_H
#define LS_COMM_MPI_MODULE_H

#include <lockstep/comm/transport.h>

#define LS__MPI_MODULE_SYMBOL "lockstep_mpi_module"

typedef struct ls__mpi_module {
    const char *version;

    /* Whether the program has initialised MPI. If not, `start` does, and may block. */
    bool (*is_started)(void);
    const char *(*start)(void);

    /* On the thread that called `start`. Blocks until all ranks have called it. */
    void (*finish)(void);

    /* Makes a context over a copy of the communicator with that Fortran handle, or if there is none
     * of MPI_COMM_WORLD. Collective. */
    const char *(*attach)(const int *communicator, double timeout, void **context, int *rank,
                          int *size);

    /* As ls_transport's. On a deadline, `absent` gets the first rank that has not come. */
    const char *(*open)(void *context, const ls_transport_group *group, void **connection,
                        int *absent);
    ls_transfer_state (*advance)(void *connection, ls_transfer *transfer);
    void (*close)(void *connection);

    /* Why no transfer can move any more, if that is this process's doing. */
    const char *(*fault)(void);
} ls__mpi_module;

#endif
