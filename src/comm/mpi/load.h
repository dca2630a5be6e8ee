/* Finding and loading the module for the MPI that this process runs under. */
#ifndef LS_COMM_MPI_LOAD_H
#define LS_COMM_MPI_LOAD_H

#include "comm/mpi/module.h"

/* What mpirun or srun has told this process. */
typedef struct ls__mpi_launch {
    const char *variable; /* that gave the size, or NULL if there is no such launcher */
    int size;
} ls__mpi_launch;

ls__mpi_launch ls__mpi_find_launch(void);

/* NULL, with an error that says what was tried, if there is none. */
const ls__mpi_module *ls__mpi_load(void);

#endif
