/* Finding this process's place in a job from the variables that its launcher set. */
#include <limits.h>
#include <stdlib.h>

#include "base/env.h"
#include "base/hash.h"
#include "base/job.h"
#include "comm/group.h"
#include "comm/mpi/join.h"
#include "comm/settings.h"
#include "comm/shm/shm.h"

/* A program may join its job more than once, and each time gets a group of its own. */
static uint64_t job_key(void) {
    static atomic_int joins;
    const char *job = ls__env_text(LS__JOB_KEY_VARIABLE, "");
    const char *port = ls__env_text("MASTER_PORT", "");
    if (*job == '\0' && *port == '\0') {
        ls_error_set(LS_ERR_STATE, "WORLD_SIZE is set, but neither " LS__JOB_KEY_VARIABLE
                                   " nor MASTER_PORT names the job; use `lockstep run`");
    }
    char text[512];
    snprintf(text, sizeof text, "%d/%s/%s/%s/%s", atomic_fetch_add(&joins, 1), job, port,
             ls__env_text("TORCHELASTIC_RESTART_COUNT", ""),
             ls__env_text("TORCHELASTIC_RUN_ID", ""));
    return ls__hash_text(text);
}

/* Sets the two unless this process is alone. */
static void read_place(int *rank, int *size) {
    int job_size = ls__env_integer("WORLD_SIZE", 0, 1, INT_MAX);
    if (job_size <= 1) {
        return;
    }
    int local_size = ls__env_integer("LOCAL_WORLD_SIZE", job_size, 1, job_size);
    *size = job_size;
    *rank = ls__env_integer("RANK", -1, 0, job_size - 1);
    if (*rank < 0) {
        ls_error_set(LS_ERR_STATE, "WORLD_SIZE is %d, but RANK is not set", job_size);
    } else if (local_size != job_size) {
        ls_error_set(LS_ERR_UNSUPPORTED,
                     "only %d of the job's %d ranks are on this host; start a job on several hosts "
                     "with mpirun or srun",
                     local_size, job_size);
    } else if (job_size > LS_MAX_LOCAL_RANKS) {
        ls_error_set(LS_ERR_UNSUPPORTED, "WORLD_SIZE is %d, but one host runs at most %d ranks",
                     job_size, LS_MAX_LOCAL_RANKS);
    } else {
        ls__error_set_rank(*rank);
        ls__notes_turn_on();
    }
}

ls_group *ls_group_from_env(const ls_group_opts *opts) {
    /* The innermost launcher counts, as when srun starts `lockstep run`. Scripts also set
     * WORLD_SIZE by hand beside srun, so that alone does not make one. */
    bool has_own_launcher = ls__env_text(LS__JOB_KEY_VARIABLE, NULL) != NULL ||
                            ls__env_text("TORCHELASTIC_RUN_ID", NULL) != NULL;
    ls__mpi_launch launch =
        has_own_launcher || !ls_ok() ? (ls__mpi_launch){NULL, 1} : ls__mpi_find_launch();
    if (launch.size > 1) {
        ls__notes_turn_on();
        return ls__group_from_mpi_launch(launch, opts);
    }
    int rank = 0;
    int size = 1;
    if (ls_ok()) {
        read_place(&rank, &size);
    }
    ls__roster roster;
    if (ls__roster_init(&roster, "group_from_env", rank, size, opts)) {
        roster.has_job_ranks = true;
        roster.key = size == 1 ? ls__fresh_key() : job_key();
    }
    ls_group *group = ls__group_new(&roster);
    return group == NULL ? NULL : ls__group_join(group, ls__shm_open(&group->roster, NULL));
}
