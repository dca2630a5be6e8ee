/* MPI's own collectives, timed as `lockstep bench` times Lockstep's.
 *
 * Usage: mpirun -n N mpi_peer allreduce|reducescatter|allgather|broadcast BYTES...
 * Prints a line of bytes and microseconds for each size. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { WARM_BATCHES = 2, TIMED_BATCHES = 15 };

static int rank;
static int size;

static void all_reduce(float *data, int count) {
    MPI_Allreduce(MPI_IN_PLACE, data, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
}

static void reduce_scatter(float *data, int count) {
    MPI_Reduce_scatter_block(MPI_IN_PLACE, data, count / size, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
}

static void all_gather(float *data, int count) {
    MPI_Allgather(MPI_IN_PLACE, 0, MPI_FLOAT, data, count / size, MPI_FLOAT, MPI_COMM_WORLD);
}

static void broadcast(float *data, int count) {
    MPI_Bcast(data, count, MPI_FLOAT, 0, MPI_COMM_WORLD);
}

static int compare_times(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void time_size(void (*run)(float *, int), long bytes) {
    int count = (int)(bytes / 4);
    int calls = bytes <= 1 << 20 ? 10 : 1;
    calls = bytes <= 1 << 16 ? 50 : calls;
    float *data = malloc((size_t)bytes + 1);
    double times[WARM_BATCHES + TIMED_BATCHES];
    for (int batch = 0; data != NULL && batch < WARM_BATCHES + TIMED_BATCHES; batch++) {
        for (int i = 0; i < count; i++) {
            data[i] = 1e-20F * (float)(i % 97 + rank + 1);
        }
        MPI_Barrier(MPI_COMM_WORLD);
        double start = MPI_Wtime();
        for (int call = 0; call < calls; call++) {
            run(data, count);
        }
        times[batch] = (MPI_Wtime() - start) / calls;
    }
    if (data != NULL && rank == 0) {
        qsort(times + WARM_BATCHES, TIMED_BATCHES, sizeof *times, compare_times);
        printf("%ld %.3f\n", bytes, times[WARM_BATCHES + TIMED_BATCHES / 2] * 1e6);
    }
    free(data);
}

int main(int argc, char **argv) {
    static const char *const names[] = {"allreduce", "reducescatter", "allgather", "broadcast"};
    void (*const runs[])(float *, int) = {all_reduce, reduce_scatter, all_gather, broadcast};
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (size_t kind = 0; kind < sizeof names / sizeof *names; kind++) {
        for (int i = 2; i < argc && strcmp(argv[1], names[kind]) == 0; i++) {
            time_size(runs[kind], strtol(argv[i], NULL, 10));
        }
    }
    return MPI_Finalize();
}
