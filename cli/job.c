#include "job.h"

#include <lockstep/launch.h>

#include <signal.h>

#include "terminal.h"

int run_job(int ranks, char *const *argv) {
    int interruption = 0;
    ls_launch(ranks, argv, LS_OPTS(ls_launch_opts, .interruption = &interruption));
    int status = exit_status_of_error();
    if (interruption != 0) {
        raise(interruption);
    }
    return status;
}
