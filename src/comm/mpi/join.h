/* Groups over MPI. */
#ifndef LS_COMM_MPI_JOIN_H
#define LS_COMM_MPI_JOIN_H

#include "comm/mpi/load.h"

/* Joins the ranks that mpirun or srun started. */
ls_group *ls__group_from_mpi_launch(ls__mpi_launch launch, const ls_group_opts *opts);

#endif
