#include "device/cpu/threads.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/binding.h"
#include "base/env.h"
#include "base/fork.h"
#include "base/options.h"
#include "base/shape.h"

enum { MAX_THREADS = 1024 };

/* Less work than this, in simple operations, does not pay for waking a thread. */
static const double least_cost_of_a_part = 32768;

static atomic_int thread_count;

/* mpirun may bind a rank to a core, to a socket or not at all, so its affinity is only a bound. */
static int64_t share_under_mpi(void) {
    const char *open_mpi = ls__env_text("OMPI_COMM_WORLD_LOCAL_SIZE", NULL);
    const char *ranks = open_mpi != NULL ? open_mpi : ls__env_text("MPI_LOCALNRANKS", "1");
    return sysconf(_SC_NPROCESSORS_ONLN) / ls__max(strtol(ranks, NULL, 10), 1);
}

/* OMP_NUM_THREADS may be a list, of which the first number is for the outermost level. */
static int default_threads(void) {
    int64_t count = strtol(ls__env_text("OMP_NUM_THREADS", "0"), NULL, 10);
    if (count < 1) {
        int64_t ranks = strtol(ls__env_text("LOCAL_WORLD_SIZE", "1"), NULL, 10);
        count = ls__min(ls_cpu_count() / ls__max(ranks, 1), share_under_mpi());
    }
    return (int)ls__min(ls__max(count, 1), MAX_THREADS);
}

ls_status ls_set_threads(int count) {
    if (ls_ok() && ls__option_in_range("set_threads", "the count", count, 0, MAX_THREADS)) {
        ls__binding_make_room(count);
        atomic_store(&thread_count, count);
    }
    return ls_error_code();
}

int ls_threads(void) {
    /* OpenMP would wait for ever for the threads that the parent had. */
    if (ls__fork_depth() > 0) {
        return 1;
    }
    int count = atomic_load(&thread_count);
    if (count == 0) {
        count = default_threads();
        ls__binding_make_room(count);
        atomic_store(&thread_count, count);
    }
    return count;
}

int ls__count_parts(int64_t count, int64_t cost) {
    int64_t parts = ls__min(ls_threads(), count);
    double affordable = (double)count * (double)cost / least_cost_of_a_part;
    return (int)ls__max(1, affordable < (double)parts ? (int64_t)affordable : parts);
}

void ls__run_parts(int64_t count, int parts, ls__range_fn work, const void *context) {
    if (parts == 1) {
        work(context, (ls__range){0, count, 0});
        return;
    }
    /* Always the whole team, since OpenMP ends and restarts threads when its size changes. */
#pragma omp parallel for num_threads(ls_threads()) schedule(static, 1)
    for (int part = 0; part < parts; part++) {
        work(context, (ls__range){ls__part_start(count, parts, part),
                                  ls__part_start(count, parts, part + 1), part});
    }
}

void ls__parallel_for(int64_t count, int64_t cost, ls__range_fn work, const void *context) {
    ls__run_parts(count, ls__count_parts(count, cost), work, context);
}
