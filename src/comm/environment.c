/* Finding this process's place in a job from the variables that its launcher set. */
#include <limits.h>
#include <stdlib.h>

#include "base/env.h"
#include "base/hash.h"
#include "base/job.h"
#include "base/options.h"
#include "comm/group.h"
#include "comm/shm/shm.h"

static const double default_timeout = 1800;

/* Under these launchers each process would train alone and believe that it is the whole job. */
static void refuse_other_launchers(void) {
    static const char *const size_variables[] = {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE",
                                                 "SLURM_STEP_NUM_TASKS"};
    for (size_t i = 0; i < sizeof size_variables / sizeof *size_variables; i++) {
        int size = ls__env_integer(size_variables[i], 1, 0, INT_MAX);
        if (size > 1) {
            ls_error_set(LS_ERR_UNSUPPORTED,
                         "%s=%d: this release cannot join ranks that mpirun or srun started; start "
                         "them on one host with `lockstep run -n %d`",
                         size_variables[i], size, size);
        }
    }
}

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

static void read_place(ls__membership *membership) {
    int size = ls__env_integer("WORLD_SIZE", 0, 1, INT_MAX);
    if (size == 0) {
        refuse_other_launchers();
    }
    if (size <= 1) {
        return;
    }
    int local_size = ls__env_integer("LOCAL_WORLD_SIZE", size, 1, size);
    int rank = ls__env_integer("RANK", -1, 0, size - 1);
    if (rank < 0) {
        ls_error_set(LS_ERR_STATE, "WORLD_SIZE is %d, but RANK is not set", size);
    } else if (local_size != size) {
        ls_error_set(
            LS_ERR_UNSUPPORTED,
            "only %d of the job's %d ranks are on this host; this release runs on one host",
            local_size, size);
    } else if (size > LS__MAX_LOCAL_RANKS) {
        ls_error_set(LS_ERR_UNSUPPORTED, "WORLD_SIZE is %d, but one host runs at most %d ranks",
                     size, LS__MAX_LOCAL_RANKS);
    } else {
        membership->rank = rank;
        membership->size = size;
        membership->key = job_key();
        ls__error_set_rank(rank);
    }
}

ls_group *ls_group_from_env(const ls_group_opts *given) {
    ls_group_opts opts = LS_DEFAULTS(ls_group_opts);
    if (!ls__options_read("group_from_env", &opts, given) ||
        !ls__option_in_range("group_from_env", "timeout", opts.timeout, 0, LS__MAX_TIMEOUT)) {
        return NULL;
    }
    ls__membership membership = {.rank = 0, .size = 1, .timeout = opts.timeout, .name = "world"};
    if (opts.timeout == 0) {
        membership.timeout =
            ls__env_number("LOCKSTEP_TIMEOUT", default_timeout, 0.001, LS__MAX_TIMEOUT);
    }
    read_place(&membership);
    return ls_ok() ? ls__group_new(&membership, ls__shm_open(&membership)) : NULL;
}
