/* Initialising and finalising MPI for a program that does not do so itself. */
#ifndef LS_COMM_MPI_LIFETIME_H
#define LS_COMM_MPI_LIFETIME_H

#include "comm/mpi/module.h"

/* Returns once MPI has started, or false after `timeout` seconds. It is finalised when the process
 * exits with status 0. With any other it is not, which makes the launcher end the whole job. */
bool ls__mpi_start(const ls__mpi_module *module, double timeout);

#endif
