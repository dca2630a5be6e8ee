/* A program that uses MPI itself, and makes a group of some of its ranks.
 *
 *     mpicc with_mpi.c $(pkg-config --cflags --libs lockstep_comm) && mpirun -n 4 ./a.out
 */
#include <lockstep/comm.h>

#include <mpi.h>

int main(int argc, char **argv) {
    int provided = 0;
    int rank = 0;
    MPI_Comm half;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_SERIALIZED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &half);

    ls_group *group = ls_group_from_mpi(MPI_Comm_c2f(half), NULL);
    double sum = rank;
    ls_all_reduce(group, ls_buffer_of(&sum, LS_FLOAT64, 1), LS_SUM, NULL);
    if (ls_ok() && ls_group_rank(group) == 0) {
        printf("the %s ranks add up to %g\n", rank == 0 ? "even" : "odd", sum);
    }
    ls_group_destroy(group);

    MPI_Comm_free(&half);
    MPI_Finalize();
    return ls_error_report(stderr);
}
